#include "engine/base/files/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "engine/base/error.h"
#include "engine/base/files/shared_reads.h"

namespace shardvox {
namespace {

[[noreturn]] void fail_to_read(const fs::path& path) {
  throw InputError("cannot read {}: {}", path.string(), std::generic_category().message(errno));
}

[[noreturn]] void fail_to_write(const fs::path& path) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

std::string read_to_end(const fs::path& path) {
  const File file(path, File::Mode::read);
  const int64_t stated_bytes = file.size();
  std::string content;
  std::array<char, 65536> chunk{};
  // Read to the end rather than by size, which a pipe does not have.
  while (const ssize_t count = read(file.descriptor(), chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) fail_to_read(path);
    // A device or a pipe may never end.
    check_text_size(path, std::ssize(content) + count - stated_bytes);
    if (count > 0) content.append(chunk.data(), count);
  }
  return content;
}

}  // namespace

File::File(fs::path path, Mode mode) : path_(std::move(path)) {
  constexpr std::array kFlags{O_RDONLY, O_WRONLY | O_CREAT | O_TRUNC, O_WRONLY | O_CREAT | O_APPEND,
                              O_RDWR | O_CREAT};
  descriptor_ = open(path_.c_str(), kFlags.at(static_cast<std::size_t>(mode)) | O_CLOEXEC, 0666);
  if (descriptor_ < 0) mode == Mode::read ? fail_to_read(path_) : fail_to_write(path_);
}

File::~File() {
  close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_to_read(path_);
  return status.st_size;
}

void File::read_at(int64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count = pread(descriptor_, to.data(), to.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_read(path_);
    if (count == 0) throw InputError("{} is truncated; fetch or copy it again", path_.string());
    to = to.subspan(count);
    offset += count;
  }
}

void File::write(std::span<const std::byte> data) {
  while (!data.empty()) {
    const ssize_t count = ::write(descriptor_, data.data(), data.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_);
    data = data.subspan(count);
  }
}

void File::write_at(int64_t offset, std::span<const std::byte> data) const {
  while (!data.empty()) {
    const ssize_t count = pwrite(descriptor_, data.data(), data.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_);
    data = data.subspan(count);
    offset += count;
  }
}

void File::sync() {
  // EINVAL: the file system has no such operation for this kind of file.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_);
}

bool is_url(std::string_view text) {
  return text.find("://") != std::string_view::npos && text.find(':') < text.find('/');
}

void refuse_lfs_pointer(const fs::path& path, std::string_view head) {
  if (head.starts_with("version https://git-lfs"))
    throw InputError("{} is a git-lfs pointer, and not the file itself; run `git lfs pull`",
                     path.string());
}

std::string read_file(const fs::path& path) {
  return SharedReads::of_file(path, "all", [&] { return read_to_end(path); });
}

void check_text_size(const fs::path& path, int64_t bytes) {
  constexpr int64_t kMostMiB = 128;  // the largest tokenizers have a quarter of this
  if (bytes > kMostMiB << 20)
    throw InputError("{} is above {} MiB, so it is not the text file that is expected here",
                     path.string(), kMostMiB);
}

void write_atomically(const fs::path& path, std::string_view content) {
  const fs::path partial = path.parent_path() / ("." + path.filename().string() + ".partial");
  File file(partial, File::Mode::create);
  file.write(content);
  file.sync();
  fs::rename(partial, path);
  sync_folder(fs::absolute(path).parent_path());
}

void sync_folder(const fs::path& folder) {
  File(folder, File::Mode::read).sync();
}

void publish_folder(const fs::path& from, const fs::path& to) {
  sync_folder(from);
  fs::rename(from, to);
  sync_folder(fs::absolute(to).parent_path());
}

void require_local_path(std::string_view label, const std::string& text, const fs::path& base) {
  if (is_url(text))
    throw InputError("{}: {:.200} is a URL, and only a local path will do here", label, text);
  const std::string first_name = text.substr(0, text.find('/'));
  const std::size_t colon = first_name.find(':');
  if (colon == std::string::npos) return;
  const auto is_digit = [&](std::size_t at) { return text[at] >= '0' && text[at] <= '9'; };
  const bool is_clock_time = colon > 0 && is_digit(colon - 1) && is_digit(colon + 1);
  std::error_code error;
  if (is_clock_time || fs::exists(base / first_name, error)) return;
  // Without the rest, since a remote may have keys in it.
  throw InputError(
      "{} takes a local path, and this one reads as an rclone remote. For a local name with a "
      "colon, start it with ./",
      label);
}

}  // namespace shardvox
