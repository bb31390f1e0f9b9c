#pragma once

#include <map>

#include "engine/base/files/file.h"

namespace shardvox {

/// The small files and answers that one process has read, so that a thousand others need not. While
/// one lives, it keeps what its thread reads, and answers from that.
class SharedReads {
 public:
  using Read = std::function<std::string()>;

  SharedReads();
  /// Starts with another one's record().
  explicit SharedReads(const std::string& record);
  ~SharedReads();
  SharedReads(const SharedReads&) = delete;
  SharedReads& operator=(const SharedReads&) = delete;

  std::string record() const;

  /// What `read` gives, or gave under that name. Any thread may call at any time.
  static std::string get(const std::string& name, const Read& read);
  /// What `read` gives, or gave, for some part of a file. Another host's file counts as the same
  /// only if it has the same size and time.
  static std::string of_file(const fs::path& path, std::string_view part, const Read& read);

 private:
  static SharedReads*& current();

  SharedReads* outer_ = current();
  std::map<std::string, std::string> known_;
  std::size_t bytes_ = 0;
};

}  // namespace shardvox
