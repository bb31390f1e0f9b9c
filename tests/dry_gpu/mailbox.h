// How the ranks of a job reach each other: through files in a folder of the job's own.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace dry_gpu {

class Mailbox {
 public:
  /// `job` names a folder within Options::folder.
  explicit Mailbox(const std::string& job);

  /// Writes a note unless there is one of that name, and returns the one that stands.
  std::string post(const std::string& name, const std::string& note) const;
  std::string await_note(const std::string& name) const;

  /// Returns at once.
  void send(const std::string& name, const void* data, std::int64_t bytes) const;
  /// Waits for a message, which only one rank may receive.
  void receive(const std::string& name, void* data, std::int64_t bytes) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace dry_gpu
