#include "hub/download.h"

#include <random>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/files/cache.h"
#include "engine/base/files/check_once.h"
#include "engine/base/files/digest.h"
#include "engine/base/files/file_lock.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/safetensors.h"

namespace shardvox::hub {
namespace {

constexpr std::string_view kPartialSuffix = ".incomplete";

/// Of every process, living or not.
std::vector<fs::path> partial_files_of(const fs::path& path) {
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(path.parent_path())) {
    const std::string name = entry.path().filename();
    if (name.starts_with(path.filename().string() + ".") && name.ends_with(kPartialSuffix))
      found.push_back(entry.path());
  }
  return found;
}

/// Until it has been still for longer than any wait between attempts, its process may be alive.
bool is_abandoned(const fs::path& partial) {
  constexpr std::chrono::minutes kLongestStill{15};
  std::error_code gone;
  const fs::file_time_type written = fs::last_write_time(partial, gone);
  return !gone && fs::file_time_type::clock::now() - written > kLongestStill;
}

/// Starts `own` with the longest partial file. Any error here only costs the head start.
void take_head_start(const fs::path& path, const fs::path& own, int64_t size) {
  std::error_code error;
  fs::path longest;
  std::uintmax_t most = 0;
  for (const fs::path& partial : partial_files_of(path)) {
    const std::uintmax_t bytes = fs::file_size(partial, error);
    if (error || bytes <= most || std::cmp_greater(bytes, size)) continue;
    longest = partial;
    most = bytes;
  }
  if (longest.empty()) return;
  if (is_abandoned(longest)) {
    fs::rename(longest, own, error);
  } else {
    fs::copy_file(longest, own, error);
  }
}

bool matches_hash(const RemoteFile& file, const File& content) {
  constexpr std::size_t kSha256Digits = 64;
  constexpr std::size_t kSha1Digits = 40;
  if (file.hash.size() == kSha256Digits)
    return digest_of(content.path(), "sha256", "") == file.hash;
  if (file.hash.size() != kSha1Digits) return true;
  // The hub hashes a small file as git does, and some mirrors hash its content alone.
  const std::string blob_header = fmt::format("blob {}{}", content.size(), '\0');
  return digest_of(content.path(), "sha1", blob_header) == file.hash ||
         digest_of(content.path(), "sha1", "") == file.hash;
}

/// Other partial files are then of no use, and one that a kill left would stay for good.
void publish(File& partial, const fs::path& path) {
  partial.sync();
  fs::rename(partial.path(), path);
  std::error_code ignored;
  for (const fs::path& other : partial_files_of(path)) fs::remove(other, ignored);
}

std::optional<HttpResponse> download_through(const fs::path& own, const RemoteFile& file,
                                             const fs::path& path) {
  constexpr int kAttempts = 2;
  File partial(own, File::Mode::append);
  const auto total = static_cast<double>(file.size);
  log::info("downloading {} ({})", file.label, log::bytes(total));
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    log::ProgressBar bar(file.label, total, static_cast<double>(partial.size()));
    const auto show = [&] {
      heartbeat();
      const auto done = static_cast<double>(partial.size());
      bar.update(done, log::bytes(done));
    };
    if (auto failure = receive(file, partial, file.size, show)) return failure;
    if (matches_hash(file, partial)) {
      publish(partial, path);
      return std::nullopt;
    }
    log::warn("{} arrived damaged", file.label);
    fs::resize_file(own, 0);
  }
  fs::remove(own);
  throw InputError("{} did not match its hash in {} downloads. Check any mirror or proxy",
                   file.label, kAttempts);
}

/// Safe beside other processes that fetch the same file, since a lock may not reach other hosts.
std::optional<HttpResponse> download(const RemoteFile& file, const fs::path& path) {
  const fs::path own =
      fmt::format("{}.{:08x}{}", path.string(), std::random_device()(), kPartialSuffix);
  take_head_start(path, own, file.size);
  try {
    return download_through(own, file, path);
  } catch (const std::exception&) {
    // A process that finished first has removed this one's partial file.
    if (fs::exists(path)) return std::nullopt;
    throw;
  }
}

fs::path new_temporary_path() {
  fs::create_directories(cache_folder());
  return cache_folder() / fmt::format("{:08x}.answer", std::random_device()());
}

}  // namespace

std::optional<HttpResponse> receive(const RemoteFile& file, File& to, int64_t bytes,
                                    const std::function<void()>& progress) {
  Retries retries(file.label);
  // A server that ignores Range starts again each time, so only a new furthest byte is progress.
  int64_t furthest = to.size();
  while (bytes == 0 || to.size() != bytes) {
    HttpResponse response = send(
        {file.url, file.credentials, file.patience, progress, &to, bytes > 0 ? bytes : INT64_MAX});
    if (response.error.empty() && (bytes == 0 || to.size() == bytes)) break;
    if (response.error.empty()) response = {kNoAnswer, "the file came short"};
    if (to.size() > furthest) retries.note_progress();
    furthest = std::max(furthest, to.size());
    if (!retries.wait_after(response)) return response;
  }
  return std::nullopt;
}

std::optional<HttpResponse> download_once(const RemoteFile& file, const fs::path& path,
                                          const fs::path& lock_path, CachedCopy cached) {
  for (const fs::path& each : {lock_path, path}) fs::create_directories(each.parent_path());
  const FileLock lock(lock_path, "waiting for another process that downloads " + file.label);
  if (fs::exists(path)) {
    if (cached == CachedCopy::trusted || is_copy_of(file, path)) return std::nullopt;
    // It goes first, so that a failed download cannot leave it to be used without the hub.
    fs::remove(path);
    log::info("the cached {} is not the hub's, so it is fetched again", file.label);
  }
  return download(file, path);
}

bool is_copy_of(const RemoteFile& file, const fs::path& path) {
  std::error_code absent;
  const auto bytes = static_cast<int64_t>(fs::file_size(path, absent));
  if (absent || (file.size > 0 && bytes != file.size)) return false;
  return check_once(path, file.hash, bytes,
                    [&] { return matches_hash(file, File(path, File::Mode::read)); });
}

std::optional<HttpResponse> receive_header(const RemoteFile& file, Weights& weights) {
  TemporaryFile sparse;
  const fs::path& path = sparse.file.path();
  const auto receive_first = [&](std::uint64_t bytes) {
    const int64_t wanted = std::min(file.size, static_cast<int64_t>(bytes));
    return receive(file, sparse.file, wanted, [] { heartbeat(); });
  };
  std::uint64_t length = 0;
  if (auto failure = receive_first(sizeof length)) return failure;
  File(path, File::Mode::read).read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length <= kMaxHeaderBytes) {
    if (auto failure = receive_first(sizeof length + length)) return failure;
  }
  fs::resize_file(path, file.size);
  weights = read_safetensors(path);
  // The file is about to be removed, so nothing may read from it.
  for (auto& [name, weight] : weights) weight.read = constant_weight(weight.shape, 0).read;
  return std::nullopt;
}

TemporaryFile::TemporaryFile() : file(new_temporary_path(), File::Mode::append) {}

TemporaryFile::~TemporaryFile() {
  std::error_code ignored;
  fs::remove(file.path(), ignored);
}

}  // namespace shardvox::hub
