#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace shardvox {

namespace fs = std::filesystem;
using std::int64_t;

/// An open file. Failing to read throws InputError, and failing to write std::system_error; both
/// name the file.
class File {
 public:
  enum class Mode : std::uint8_t { read, create, append, update };

  File(fs::path path, Mode mode);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const fs::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;

  /// Fills `to` or throws. Several threads may call it at once.
  void read_at(int64_t offset, std::span<std::byte> to) const;
  void write(std::span<const std::byte> data);
  void write_at(int64_t offset, std::span<const std::byte> data) const;
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Returns once what was written is on the disk.
  void sync();

 private:
  fs::path path_;
  int descriptor_;
};

/// Whether `text` starts with a scheme, such as s3://.
bool is_url(std::string_view text);

/// Throws InputError if a file that starts with `head` only stands in for one that git has not
/// fetched.
void refuse_lfs_pointer(const fs::path& path, std::string_view head);

std::string read_file(const fs::path& path);

/// Throws InputError if `bytes` are more than any text file that is read whole should have.
void check_text_size(const fs::path& path, int64_t bytes);

/// Replaces a file so that a crash leaves either the old content or the new.
void write_atomically(const fs::path& path, std::string_view content);

/// Makes the names in a folder survive a crash.
void sync_folder(const fs::path& folder);

/// Moves a finished folder to `to`, where there is none yet, so that a crash leaves all or nothing.
void publish_folder(const fs::path& from, const fs::path& to);

/// Throws InputError if `text` is a URL or reads as an rclone remote, such as store:bucket/run. As
/// a path, either would quietly name a local folder. A relative one starts at `base`.
void require_local_path(std::string_view label, const std::string& text, const fs::path& base = {});

}  // namespace shardvox
