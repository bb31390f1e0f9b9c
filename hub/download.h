// Fetching one file whole, beside any other processes that fetch it too.
#pragma once

#include <optional>

#include "engine/base/weights.h"
#include "hub/http.h"

namespace shardvox::hub {

struct RemoteFile {
  std::string url;
  Credentials credentials;
  std::string label;  ///< for the log
  int64_t size;       ///< 0 if the server does not say
  /// The file's SHA-256, or git's SHA-1 of it as a blob. One of another length is not checked.
  std::string hash;
  std::chrono::seconds patience;
};

/// Retries until `to` holds the file's first `bytes`, or with 0 all of it. Returns the response
/// that made it give up, if any.
std::optional<HttpResponse> receive(const RemoteFile& file, File& to, int64_t bytes,
                                    const std::function<void()>& progress);

/// Whether a file that is in the cache already must be compared with the hub's hash.
enum class CachedCopy : std::uint8_t { trusted, verified };

/// Fetches the whole file unless `path` has it, going on from an earlier attempt, while other
/// processes wait at `lock_path`. `path` appears once the hash matches, and an InputError says if
/// it never does. Returns the response that made it give up, if any.
std::optional<HttpResponse> download_once(const RemoteFile& file, const fs::path& path,
                                          const fs::path& lock_path, CachedCopy cached);

/// Whether a file has the size and the hash of the hub's. A large one is hashed only once, until it
/// changes.
bool is_copy_of(const RemoteFile& file, const fs::path& path);

/// Fetches only the header of a safetensors file, as `weights` whose values all read as 0. Returns
/// the response that made it give up, if any.
std::optional<HttpResponse> receive_header(const RemoteFile& file, Weights& weights);

/// A file for a server's answer that is not kept.
struct TemporaryFile {
  TemporaryFile();
  ~TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  File file;
};

}  // namespace shardvox::hub
