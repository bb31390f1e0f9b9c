#pragma once

#include <memory>

#include "engine/base/files/file.h"

namespace shardvox {

/// A file to read, of which a process may have thousands, such as the parts of checkpoints. Only
/// the few that were read last hold a descriptor, and the others are opened again when needed.
class PooledFile {
 public:
  /// Throws InputError if it is not there.
  explicit PooledFile(fs::path path);
  ~PooledFile();
  PooledFile(const PooledFile&) = delete;
  PooledFile& operator=(const PooledFile&) = delete;

  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  /// As File's. It also throws InputError if another file has taken the name.
  void read_at(int64_t offset, std::span<std::byte> to) const;

 private:
  std::shared_ptr<const File> open() const;

  fs::path path_;
  int64_t size_ = 0;
  std::uint64_t inode_ = 0;
};

}  // namespace shardvox
