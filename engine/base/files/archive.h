// Compressed files, tars and zips. A member's name is only ever data: nothing is extracted by it.
#pragma once

#include <memory>
#include <optional>

#include "engine/base/files/file.h"

struct archive;

namespace shardvox {

/// Reads a compressed file, a tar or a zip. Its failures are InputErrors that name the file.
class ArchiveReader {
 public:
  enum class Kind : std::uint8_t {
    stream,  ///< the file's own bytes, after any gzip, bzip2, xz or zstd
    tar,     ///< not compressed
    zip,
  };

  struct Member {
    std::string name;
    int64_t offset;  ///< of its bytes in the file
    int64_t size;
    bool plain;  ///< those bytes are its content: it is no link, and is not sparse or compressed
  };

  ArchiveReader(const fs::path& path, Kind kind);

  bool compressed() const;
  /// Moves to the next member that is not a folder.
  std::optional<Member> next();
  /// Fills `to` from the stream or the member, and returns less only at its end.
  std::size_t read(std::span<char> to);

 private:
  [[noreturn]] void refuse() const;

  File file_;
  std::unique_ptr<archive, int (*)(archive*)> handle_;
  bool empty_ = false;
};

/// Writes a zip of uncompressed members.
class ZipWriter {
 public:
  explicit ZipWriter(const fs::path& path);

  void begin(const std::string& name, int64_t size);
  void write(std::span<const std::byte> data);
  void finish();

 private:
  void check(bool ok) const;

  File file_;
  std::unique_ptr<archive, int (*)(archive*)> handle_;
};

}  // namespace shardvox
