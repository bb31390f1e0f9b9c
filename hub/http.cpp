#include "hub/http.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <optional>
#include <thread>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::hub {
namespace {

struct Transfer {
  File* body;
  int64_t most;
  const std::function<void()>& progress;
  std::exception_ptr failure;  ///< an exception must not cross libcurl
};

/// Of the first response and of each that a redirect led to.
std::map<std::string, std::string> headers_of(CURL* curl) {
  // curl numbers its own retries too, and does not say how many there were.
  constexpr int kMostRequests = 64;
  std::map<std::string, std::string> headers;
  for (int request = 0; request < kMostRequests; ++request) {
    curl_header* header = curl_easy_nextheader(curl, CURLH_HEADER, request, nullptr);
    for (; header != nullptr; header = curl_easy_nextheader(curl, CURLH_HEADER, request, header))
      headers[lower_case(header->name)] = header->value;
  }
  return headers;
}

std::size_t on_body(char* data, std::size_t /*size*/, std::size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    count = std::min<std::size_t>(count, transfer.most - transfer.body->size());
    transfer.body->write(std::string_view(data, count));
    return count;  // fewer than were offered ends the transfer
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

int on_progress(void* context, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*to_send*/,
                curl_off_t /*sent*/) {
  static_cast<Transfer*>(context)->progress();
  return 0;
}

/// libcurl reads the proxy variables itself, all but the one that Python's clients add.
void apply_environment(CURL* curl, const std::string& url) {
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const char* file = std::getenv(name); file != nullptr && *file != '\0')
      curl_easy_setopt(curl, CURLOPT_CAINFO, file);
  }
  if (const char* folder = std::getenv("SSL_CERT_DIR"))
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
  if (const char* proxy = std::getenv("HTTP_PROXY");
      proxy != nullptr && url.starts_with("http:") && std::getenv("http_proxy") == nullptr) {
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy);
  }
}

/// By RateLimit, which has the requests left as r and the seconds to go as t, or by Retry-After,
/// which has seconds or a date.
std::optional<std::chrono::seconds> wait_asked_by(const HttpResponse& response) {
  static const Regex spent_limit(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*\K[0-9]{1,9})");
  static const Regex seconds(R"(^[0-9]{1,9}$)");
  const std::string limit = repair_utf8(response.header("ratelimit"));
  const std::string after = repair_utf8(response.header("retry-after"));
  if (const auto found = spent_limit.find_all(limit); !found.empty())
    return std::chrono::seconds(std::stoi(std::string(found.front())) + 1);  // t is rounded down
  if (seconds.occurs_in(after)) return std::chrono::seconds(std::stoi(after));
  const std::time_t date = curl_getdate(after.c_str(), nullptr);
  if (date < 0) return std::nullopt;
  return std::chrono::seconds(std::max<std::time_t>(0, date - std::time(nullptr)));
}

}  // namespace

HttpResponse send(const HttpRequest& request) {
  const auto& [url, credentials, patience, progress, body, most] = request;
  const long seconds = patience.count();
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = owner.get();
  Transfer transfer{body, most, progress, nullptr};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "shardvox");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  // As a header, since CURLOPT_COOKIE would be sent to every host.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> cookie(
      curl_slist_append(nullptr, ("Cookie: " + credentials.cookie).c_str()), curl_slist_free_all);
  if (!credentials.cookie.empty()) curl_easy_setopt(curl, CURLOPT_HTTPHEADER, cookie.get());
  if (!credentials.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, credentials.token.c_str());
  }
  if (body == nullptr) {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, seconds);
  } else {
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(body->size()));
  }
  apply_environment(curl, url);

  CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code == CURLE_WRITE_ERROR && body != nullptr && body->size() == most) code = CURLE_OK;
  if (code == CURLE_RANGE_ERROR && body != nullptr && body->size() > 0) {
    fs::resize_file(body->path(), 0);  // this server sends a file only from its start
    return send(request);
  }

  HttpResponse response{.headers = headers_of(curl)};
  if (code == CURLE_OK || code == CURLE_HTTP_RETURNED_ERROR)
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  if (code != CURLE_OK)
    response.error = detail[0] != '\0' ? detail.data() : curl_easy_strerror(code);
  return response;
}

bool Retries::wait_after(const HttpResponse& response) {
  constexpr int kMostRetries = 5;
  constexpr std::chrono::seconds kLongestPause{8};
  constexpr std::chrono::seconds kLongestWait{600};
  constexpr std::chrono::milliseconds kTickPeriod{100};
  if (!response.is_transient() || failures_ == kMostRetries) return false;
  const std::chrono::seconds wait = wait_asked_by(response).value_or(
      std::min(kLongestPause, std::chrono::seconds(1U << static_cast<unsigned>(failures_))));
  failures_ += 1;
  if (wait > kLongestWait) {
    log::warn("{}: the server asks to try again in {} s, which is too long to wait", subject_,
              wait.count());
    return false;
  }
  log::warn("{}: {}; trying again in {} s ({} of {})", subject_, response.error, wait.count(),
            failures_, kMostRetries);
  const auto end = std::chrono::steady_clock::now() + wait;
  while (std::chrono::steady_clock::now() < end) {
    heartbeat();
    std::this_thread::sleep_for(kTickPeriod);
  }
  return true;
}

std::string url_escape(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

}  // namespace shardvox::hub
