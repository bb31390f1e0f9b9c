#include "hub/hub.h"

#include <algorithm>
#include <fstream>

#include "engine/base/error.h"
#include "engine/base/files/cache.h"
#include "engine/base/files/shared_reads.h"
#include "engine/base/heartbeat.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/slow_notice.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::hub {
namespace {

constexpr std::size_t kCommitDigits = 40;

fs::path hub_home() {
  return variable("HF_HOME", user_cache() / "huggingface");
}

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

bool is_on(const std::string& text) {
  const std::string value = lower_case(text);
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

/// The hub answers an expired token with 401, even for a public model.
bool& token_is_rejected() {
  static bool rejected = false;
  return rejected;
}

std::string token() {
  if (token_is_rejected() || is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  const std::string stored = first_word(variable("HF_TOKEN_PATH", hub_home() / "token"));
  return std::string(trim(variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", stored))));
}

/// The variable that decides whether the hub may be asked.
const char* offline_variable() {
  return variable("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
}

bool offline() {
  return is_on(variable(offline_variable()));
}

std::chrono::seconds timeout(const char* name, std::chrono::seconds fallback) {
  const std::chrono::seconds given(std::strtol(variable(name).c_str(), nullptr, 10));
  return given.count() > 0 ? given : fallback;
}

/// Why the hub is not asked again about cached models, each of which would wait for it.
std::string& hub_outage() {
  static std::string cause;
  return cause;
}

/// The other ranks take rank 0's answer, if it had to ask too.
HttpResponse shared_answer(const std::string& url, const std::function<HttpResponse()>& ask) {
  const Json answer = Json::parse(SharedReads::get(url, [&] {
    const HttpResponse own = ask();
    return dump_json({{"status", own.status}, {"error", own.error}, {"headers", own.headers}});
  }));
  return {answer.at("status"), answer.at("error"), answer.at("headers")};
}

/// A mistyped folder with one slash looks like a hub name.
std::string similar_folder(const fs::path& name) {
  std::error_code absent;
  std::vector<std::string> folders;
  for (const auto& entry : fs::directory_iterator(name.parent_path(), absent)) {
    if (entry.is_directory()) folders.push_back(entry.path());
  }
  return folders.empty() ? "" : fmt::format(" (did you mean {}?)", nearest(name.string(), folders));
}

}  // namespace

bool is_commit(std::string_view revision) {
  return revision.size() == kCommitDigits &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubModel::HubModel(const std::string& name) : id_(name.substr(0, name.find('@'))) {
  const std::string revision = id_.size() < name.size() ? name.substr(id_.size() + 1) : "main";
  if (!is_plain_name(id_) || !is_plain_name(revision))
    throw InputError("{} is neither a folder nor a hub name such as openai/whisper-tiny", name);
  cache_ = fs::absolute(
               variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", hub_home() / "hub"))) /
           ("models--" + replace_all(id_, "/", "--"));
  heartbeat("fetching " + id_);
  if (is_commit(revision)) {
    commit_ = revision;
  } else {
    resolve(revision);
  }
  was_cached_ = holds_weights(snapshot());
}

std::string HubModel::url(const std::string& revision, const std::string& file) const {
  std::string endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
  if (endpoint.ends_with('/')) endpoint.pop_back();
  return fmt::format("{}/{}/resolve/{}/{}", endpoint, id_, url_escape(revision), file);
}

HttpResponse HubModel::head(const std::string& revision, const std::string& file,
                            bool has_fallback) const {
  if (offline()) return {kNoAnswer, fmt::format("{} is set", offline_variable()), {}};
  if (has_fallback && !hub_outage().empty()) return {kNoAnswer, hub_outage(), {}};
  const std::chrono::seconds patience =
      timeout("HF_HUB_ETAG_TIMEOUT", has_fallback ? kShortWait : kLongWait);
  SlowNotice notice(
      fmt::format("waiting up to {} s for the hub to answer about {}", patience.count(), id_));
  const HttpRequest request{url(revision, file), {token()}, patience, [&] { notice.beat(); }};
  Retries retries(id_);
  // The cache knows a branch's commit, but not whether a file that it lacks exists.
  const bool cache_answers = has_fallback && !is_commit(revision);
  // An attempt that gets no answer at all may take the whole timeout, so few are made.
  const int most_unanswered = has_fallback ? 1 : 2;
  int unanswered = 0;
  HttpResponse response;
  do {
    response = send(request);
    if (response.status == kNoAnswer) unanswered += 1;
  } while (!cache_answers && unanswered < most_unanswered && retries.wait_after(response));
  if (response.status == kUnauthorized && !token().empty()) {
    HttpRequest anonymous = request;
    anonymous.credentials = {};
    if (HttpResponse second = send(anonymous); second.status == kOk || second.status == kNotFound) {
      log::warn("the hub rejects your token, which may have expired, so {} is read without it",
                id_);
      token_is_rejected() = true;
      return second;
    }
  }
  const bool ran_out_of_retries = !cache_answers && response.is_transient();
  if (has_fallback && (unanswered > 0 || ran_out_of_retries)) hub_outage() = response.error;
  return response;
}

void HubModel::resolve(const std::string& revision) {
  const fs::path ref = cache_ / "refs" / revision;
  const std::string cached = first_word(ref);
  const HttpResponse response = head(revision, "config.json", is_commit(cached));
  commit_ = response.header("x-repo-commit");
  // A model in FunASR's layout may lack that file.
  const bool exists = response.status == kOk || response.header("x-error-code") == "EntryNotFound";
  if (exists && is_commit(commit_)) {
    if (commit_ == cached) return;
    fs::create_directories(ref.parent_path());
    File(ref, File::Mode::update).write(commit_);  // never empty, for another job that reads it
    return;
  }
  if (!is_commit(cached)) refuse(response);
  static std::set<std::string> warned_of;  // a model is opened more than once
  if (!offline() && warned_of.insert(id_).second)
    log::warn("cannot reach {} on the hub ({}), so the cached copy is used", id_, response.error);
  commit_ = cached;
}

std::optional<RemoteFile> HubModel::look_up(const std::string& file) const {
  require_plain_file_name(id_, file);
  const fs::path absent = cache_ / ".no_exist" / commit_ / file;
  if (fs::exists(absent)) return std::nullopt;
  if (offline()) {
    unanswered_.insert(file);
    return std::nullopt;
  }

  const HttpResponse response =
      shared_answer(url(commit_, file), [&] { return head(commit_, file, was_cached_); });
  if (was_cached_ && response.is_transient()) {
    if (unanswered_.empty())
      log::warn("the hub does not answer, so {} is used without {}, which is not cached", id_,
                file);
    unanswered_.insert(file);
    return std::nullopt;
  }
  if (response.status == kNotFound) {
    std::error_code read_only;
    fs::create_directories(absent.parent_path(), read_only);
    if (response.header("x-error-code") == "EntryNotFound") std::ofstream(absent).flush();
    return std::nullopt;
  }
  // Large files are redirected to a store, and the hub's own answer describes them.
  const auto linked = [&](const std::string& own, const std::string& other) {
    return response.headers.contains(own) ? response.header(own) : response.header(other);
  };
  const std::string etag =
      replace_all(replace_all(linked("x-linked-etag", "etag"), "W/", ""), "\"", "");
  if (response.status != kOk || !is_plain_name(etag) || etag.find('/') != std::string::npos)
    refuse(response);
  return RemoteFile{
      .url = url(commit_, file),
      .credentials = {token()},
      .label = fmt::format("{} of {}", file, id_),
      .size = std::strtoll(linked("x-linked-size", "content-length").c_str(), nullptr, 10),
      .hash = etag,
      .patience = timeout("HF_HUB_DOWNLOAD_TIMEOUT", kLongWait)};
}

bool HubModel::fetch(const std::string& file) const {
  const fs::path link = snapshot() / file;
  if (is_plain_name(file) && fs::exists(link)) return true;
  const std::optional<RemoteFile> remote = look_up(file);
  if (!remote) return false;
  const fs::path lock_path =
      cache_.parent_path() / ".locks" / cache_.filename() / (remote->hash + ".lock");
  const fs::path blob = cache_ / "blobs" / remote->hash;
  // A blob is named by its hash.
  if (const auto failure = download_once(*remote, blob, lock_path, CachedCopy::trusted))
    refuse(*failure);
  fs::create_directories(link.parent_path());
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (!fs::exists(link)) throw std::system_error(error, "cannot write " + link.string());
  return true;
}

Weights HubModel::fetch_header(const std::string& file) const {
  const std::optional<RemoteFile> remote = look_up(file);
  Weights weights;
  if (!remote) return weights;
  if (const auto failure = receive_header(*remote, weights)) refuse(*failure);
  return weights;
}

void HubModel::refuse(const HttpResponse& response) const {
  if (response.status == kUnauthorized && !token().empty())
    throw InputError(
        "the hub rejects your token for {} (HTTP 401), and does not offer it without one. The "
        "token "
        "may have expired: log in again, or set HF_TOKEN",
        id_);
  if (response.status == kUnauthorized || response.status == kForbidden ||
      response.status == kNotFound) {
    throw InputError(
        "{} is not a folder here{}, and the hub does not offer it (HTTP {}). Check the name; a "
        "gated or private model needs HF_TOKEN",
        id_, similar_folder(id_), response.status);
  }
  if (response.status == kTooManyRequests)
    throw InputError("the hub turns away requests for {} as too many. Try later, or set HF_TOKEN",
                     id_);
  throw InputError(
      "{} is not a folder here{} or in the cache, and the hub cannot be reached ({}). Check the "
      "name, the network, HF_ENDPOINT and the proxy",
      id_, similar_folder(id_),
      response.error.empty() ? "its answer was not the hub's" : response.error);
}

}  // namespace shardvox::hub
