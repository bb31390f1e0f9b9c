// The one way by which a command writes where the user can see it.
//
// An output appears whole and synced, and only one job writes it at a time. It never replaces an
// input. It replaces anything else only if the same writer wrote that and it is unedited, or with
// --overwrite. Refusals are InputErrors.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/base/outputs/receipts.h"
#include "engine/base/outputs/staging.h"

namespace shardvox {

struct Output {
  std::string label;  ///< what a message calls it, such as its option
  fs::path path;
  /// The command, and whatever else must be the same for it to replace its own earlier output.
  std::string writer;

  /// The writer as a receipt has it. It is a hash, since a writer may hold a path.
  std::string writer_id() const;
};

class OutputGate {
 public:
  explicit OutputGate(bool overwrite) : overwrite_(overwrite) {}

  void protect(const std::vector<fs::path>& inputs);

  /// What is known of a file that is about to be replaced.
  enum class Origin : std::uint8_t { own, edited, foreign };
  /// Why `file` may not be replaced or removed; empty if it may, or is absent. `origin` is called
  /// only if the answer depends on it.
  std::string obstacle(const fs::path& file, const std::function<Origin()>& origin);

  /// Refuses now what OutputFile would refuse later. It returns the path without links.
  fs::path check_file(const Output& output);
  void write_file(const Output& output, std::string_view content);

  /// Refuses a second output at one path.
  void reserve(const Output& output);

  bool overwrites() const { return overwrite_; }

 private:
  using FileId = std::pair<std::uint64_t, std::uint64_t>;  ///< device and inode

  bool is_input(const fs::path& file);

  bool overwrite_;
  std::vector<fs::path> unresolved_inputs_;  ///< a corpus has many, and most outputs are new
  std::set<FileId> inputs_;
  std::map<fs::path, std::string> labels_;  ///< of the reserved outputs
};

/// A file that is written in parts. Unless finish() is called, nothing changes at its path. A
/// device or a pipe takes each part as it comes.
class OutputFile {
 public:
  /// The gate must outlive it.
  OutputFile(OutputGate& gate, Output output);

  void write(std::string_view text) { file_->write(text); }
  void finish();
  bool is_stream() const { return !staging_; }

 private:
  OutputGate& gate_;
  Output output_;
  std::optional<Staging> staging_;
  std::optional<File> file_;
};

/// A file that jobs append to, one after another, until its work is done.
class OutputLog {
 public:
  /// A file that is there must start with `signature`, as what is appended to an empty one must.
  OutputLog(OutputGate& gate, const Output& output, std::string_view signature);

  const fs::path& path() const { return path_; }
  void append(std::string_view text);
  void remove();

 private:
  fs::path path_;
  std::optional<File> file_;
};

/// Where a link leads, even if nothing is there yet.
fs::path without_links(const fs::path& path);

/// Whether `path` is `folder` or is below it, once links are followed.
bool lies_in(const fs::path& path, const fs::path& folder);

/// Whether `path` is a device or a pipe, or a name for an open file such as /dev/stdout.
bool is_stream(const fs::path& path);

}  // namespace shardvox
