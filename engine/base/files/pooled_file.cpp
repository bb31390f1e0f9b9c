#include "engine/base/files/pooled_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "engine/base/error.h"

namespace shardvox {
namespace {

class OpenFiles {
 public:
  /// Null if it is closed.
  std::shared_ptr<const File> find(const PooledFile* owner) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, owner, &Entry::first);
    if (found == recent_.end()) return nullptr;
    recent_.splice(recent_.begin(), recent_, found);
    return found->second;
  }

  void add(const PooledFile* owner, std::shared_ptr<const File> file) {
    const std::scoped_lock lock(mutex_);
    recent_.emplace_front(owner, std::move(file));
    if (recent_.size() > kMostOpen) recent_.pop_back();
  }

  void close(const PooledFile* owner) {
    const std::scoped_lock lock(mutex_);
    recent_.remove_if([owner](const Entry& entry) { return entry.first == owner; });
  }

 private:
  using Entry = std::pair<const PooledFile*, std::shared_ptr<const File>>;
  static constexpr std::size_t kMostOpen = 64;

  std::mutex mutex_;
  std::list<Entry> recent_;
};

OpenFiles& open_files() {
  static OpenFiles instance;  // the limit on descriptors is the process's
  return instance;
}

std::uint64_t inode_of(const File& file) {
  struct stat status{};
  fstat(file.descriptor(), &status);
  return status.st_ino;
}

}  // namespace

PooledFile::PooledFile(fs::path path) : path_(std::move(path)) {
  // Opening waits for the first read, since a rank reads few of a checkpoint's parts.
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0)
    throw InputError("cannot read {}: {}", path_.string(), std::generic_category().message(errno));
  size_ = status.st_size;
  inode_ = status.st_ino;
}

PooledFile::~PooledFile() {
  open_files().close(this);
}

std::shared_ptr<const File> PooledFile::open() const {
  if (auto file = open_files().find(this)) return file;
  auto file = std::make_shared<const File>(path_, File::Mode::read);
  if (inode_of(*file) != inode_ || file->size() != size_)
    throw InputError("{} was replaced while in use; run the command again", path_.string());
  open_files().add(this, file);
  return file;
}

void PooledFile::read_at(int64_t offset, std::span<std::byte> to) const {
  open()->read_at(offset, to);
}

}  // namespace shardvox
