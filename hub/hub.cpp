#include "hub/hub.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <thread>

#include "engine/base/ascii.h"
#include "engine/base/error.h"
#include "engine/base/file_lock.h"
#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "io/unicode.h"

namespace shardvox::hub {
namespace {

constexpr int kAttempts = 4;
constexpr std::chrono::milliseconds kRetryPause{250};
constexpr std::size_t kCommitDigits = 40;

enum HttpStatus : std::uint16_t {
  kNoAnswer = 0,
  kOk = 200,
  kFirstClientError = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kTooManyRequests = 429,
  kFirstServerError = 500,
};

std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

fs::path hub_home() {
  return variable("HF_HOME", user_cache() / "huggingface");
}

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

std::string token() {
  return variable("HF_TOKEN", first_word(variable("HF_TOKEN_PATH", hub_home() / "token")));
}

bool offline() {
  const std::string value = lower_case(variable("HF_HUB_OFFLINE"));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

/// Names from a server or a user become paths in the cache, so they must be plain.
bool plain(std::string_view name, std::string_view also = "") {
  const auto allowed = [also](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.' ||
           also.find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return !name.empty() && name.front() != '/' && name.front() != '.' &&
         name.find("..") == std::string_view::npos && std::ranges::all_of(name, allowed);
}

bool is_commit(std::string_view revision) {
  return revision.size() == kCommitDigits &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool transient(const HttpResponse& response) {
  return response.status == kNoAnswer || response.status == kTooManyRequests ||
         response.status >= kFirstServerError;
}

}  // namespace

HubModel::HubModel(const std::string& name, Activity& activity)
    : id_(name.substr(0, name.find('@'))), activity_(activity) {
  const std::string revision = id_.size() < name.size() ? name.substr(id_.size() + 1) : "main";
  if (!plain(id_, "/") || !plain(revision, "/"))
    throw InputError("{} is neither a folder nor a hub name such as openai/whisper-tiny", name);
  cache_ = fs::absolute(variable("HF_HUB_CACHE", hub_home() / "hub")) /
           ("models--" + io::replace_all(id_, "/", "--"));
  activity.set("fetching " + id_);
  if (is_commit(revision)) {
    commit_ = revision;
  } else {
    resolve(revision);
  }
}

std::string HubModel::url(const std::string& revision, const std::string& file) const {
  std::string endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
  if (endpoint.ends_with('/')) endpoint.pop_back();
  return fmt::format("{}/{}/resolve/{}/{}", endpoint, id_, url_escape(revision), file);
}

HttpResponse HubModel::head(const std::string& revision, const std::string& file) const {
  if (offline()) return {kNoAnswer, "HF_HUB_OFFLINE is set", {}};
  const auto ask = [&] {
    return http_request(url(revision, file), token(), nullptr, [this] { activity_.tick(); });
  };
  HttpResponse response = ask();
  if (!transient(response)) return response;
  std::this_thread::sleep_for(kRetryPause);
  return ask();
}

void HubModel::resolve(const std::string& revision) {
  const fs::path ref = cache_ / "refs" / revision;
  const std::string cached = first_word(ref);
  const HttpResponse response = head(revision, "config.json");
  commit_ = response.header("x-repo-commit");
  // A model in FunASR's layout may lack that file.
  const bool exists = response.status == kOk || response.header("x-error-code") == "EntryNotFound";
  if (exists && is_commit(commit_)) {
    if (commit_ == cached) return;
    fs::create_directories(ref.parent_path());
    File(ref, File::Mode::create).write(commit_);
    return;
  }
  if (!is_commit(cached)) refuse(response);
  if (!offline())
    log::warn("cannot reach {} on the hub ({}), so the cached copy is used", id_, response.error);
  commit_ = cached;
}

std::optional<HubModel::Entry> HubModel::look_up(const std::string& file) const {
  if (!plain(file, "/"))
    throw InputError("{} names a file \"{}\", which is not a plain name", id_, file);
  const fs::path absent = cache_ / ".no_exist" / commit_ / file;
  if (fs::exists(absent) || offline()) return std::nullopt;

  const HttpResponse response = head(commit_, file);
  if (response.status == kNotFound) {
    fs::create_directories(absent.parent_path());
    if (response.header("x-error-code") == "EntryNotFound") File(absent, File::Mode::create).sync();
    return std::nullopt;
  }
  // Large files are redirected to a store, and the hub's own answer describes them.
  const auto linked = [&](const std::string& own, const std::string& other) {
    return response.headers.contains(own) ? response.header(own) : response.header(other);
  };
  const std::string etag =
      io::replace_all(io::replace_all(linked("x-linked-etag", "etag"), "W/", ""), "\"", "");
  if (response.status != kOk || !plain(etag)) refuse(response);
  return Entry{etag, std::strtoll(linked("x-linked-size", "content-length").c_str(), nullptr, 10)};
}

bool HubModel::fetch(const std::string& file) const {
  const fs::path link = snapshot() / file;
  if (plain(file, "/") && fs::exists(link)) return true;
  const std::optional<Entry> entry = look_up(file);
  if (!entry) return false;
  const auto& [etag, size] = *entry;
  const fs::path lock_path = cache_.parent_path() / ".locks" / cache_.filename() / (etag + ".lock");
  const fs::path blob = cache_ / "blobs" / etag;
  for (const fs::path& path : {lock_path, blob, link}) fs::create_directories(path.parent_path());
  const FileLock lock(lock_path, [this] { activity_.tick(); });
  if (!fs::exists(blob)) download(file, blob, size);
  if (!fs::is_symlink(link)) fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
  return true;
}

void HubModel::download(const std::string& file, const fs::path& blob, int64_t size) const {
  File partial(blob.string() + ".incomplete", File::Mode::append);
  if (partial.size() > size) fs::resize_file(partial.path(), 0);
  const auto total = static_cast<double>(size);
  log::info("downloading {} of {} ({})", file, id_, log::bytes(total));
  log::Progress bar(file, total, static_cast<double>(partial.size()));
  const auto show = [&] {
    activity_.tick();
    const auto done = static_cast<double>(partial.size());
    bar.update(done, log::bytes(done));
  };
  receive(file, partial, size, show);
  partial.sync();
  fs::rename(partial.path(), blob);
}

Weights HubModel::fetch_header(const std::string& file) const {
  const std::optional<Entry> entry = look_up(file);
  if (!entry) return {};
  // A sparse file, which outlives its name for as long as the tensors keep it open.
  fs::create_directories(cache_folder());
  File sparse(cache_folder() / fmt::format("{}.{:08x}.header", entry->etag, std::random_device()()),
              File::Mode::append);
  const std::unique_ptr<const fs::path, void (*)(const fs::path*)> unname(
      &sparse.path(), [](const fs::path* path) { unlink(path->c_str()); });
  const auto tick = [this] { activity_.tick(); };
  std::uint64_t length = 0;
  receive(file, sparse, sizeof length, tick);
  File(sparse.path(), File::Mode::read).read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length < static_cast<std::uint64_t>(entry->size) && length <= kMaxHeaderBytes)
    receive(file, sparse, std::min(entry->size, static_cast<int64_t>(sizeof length + length)),
            tick);
  fs::resize_file(sparse.path(), entry->size);
  return read_safetensors(sparse.path());
}

void HubModel::receive(const std::string& file, File& to, int64_t bytes,
                       const std::function<void()>& progress) const {
  for (int failures = 0; bytes == 0 || to.size() != bytes;) {
    const int64_t before = to.size();
    const HttpResponse response =
        http_request(url(commit_, file), token(), &to, progress, bytes > 0 ? bytes : INT64_MAX);
    if (response.error.empty() && (bytes == 0 || to.size() == bytes)) break;
    const bool progressed = to.size() > before && to.size() < bytes;
    failures = progressed ? 0 : failures + 1;
    if (failures == kAttempts || (!transient(response) && response.status >= kFirstClientError))
      refuse(response);
    std::this_thread::sleep_for(failures * kRetryPause);
  }
}

void HubModel::refuse(const HttpResponse& response) const {
  if (response.status == kUnauthorized || response.status == kForbidden ||
      response.status == kNotFound) {
    throw InputError(
        "{} is not a folder here, and the hub does not offer it (HTTP {}). Check the name; a gated "
        "or private model needs HF_TOKEN",
        id_, response.status);
  }
  throw InputError(
      "the hub cannot be reached for {}, which is not in the cache ({}). Check the network, "
      "HF_ENDPOINT and the proxy, or give a folder",
      id_, response.error.empty() ? "its answer was not the hub's" : response.error);
}

}  // namespace shardvox::hub
