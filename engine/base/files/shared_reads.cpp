#include "engine/base/files/shared_reads.h"

#include "engine/base/error.h"
#include "engine/base/json.h"

namespace shardvox {

SharedReads*& SharedReads::current() {
  thread_local SharedReads* reads = nullptr;
  return reads;
}

SharedReads::SharedReads() {
  current() = this;
}

SharedReads::SharedReads(const std::string& record) : known_(Json::from_msgpack(record)) {
  current() = this;
}

SharedReads::~SharedReads() {
  current() = outer_;
}

std::string SharedReads::record() const {
  std::string bytes;
  Json::to_msgpack(known_, bytes);
  return bytes;
}

std::string SharedReads::get(const std::string& name, const Read& read) {
  constexpr std::size_t kMostBytes = 1U << 29U;  // a record is one message
  SharedReads* reads = current();
  if (reads == nullptr) return read();
  if (const auto found = reads->known_.find(name); found != reads->known_.end())
    return found->second;
  std::string content = read();
  if (reads->bytes_ + content.size() > kMostBytes) return content;
  reads->bytes_ += content.size();
  reads->known_.emplace(name, content);
  return content;
}

std::string SharedReads::of_file(const fs::path& path, std::string_view part, const Read& read) {
  if (current() == nullptr) return read();
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  // The kernel's own files describe each host, and have no size.
  if (error || size == 0 || path.native().starts_with("/sys/")) return read();
  const auto time = fs::last_write_time(path, error).time_since_epoch().count();
  return get(fmt::format("{} of {}, {} bytes at {}", part, fs::absolute(path).string(), size, time),
             read);
}

}  // namespace shardvox
