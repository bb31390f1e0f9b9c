#pragma once

#include "engine/base/outputs/gate.h"

namespace shardvox {

/// An output that is a set of files in a folder, under the gate's rule. Other files that a user
/// puts among them stay as they are.
class OutputFolder {
 public:
  using Fill = std::function<void(const fs::path&)>;
  /// Whether a file that is there, and is not ours, would be mistaken for a part of the new output.
  using Shadows = std::function<bool(const fs::path&)>;

  /// The gate must outlive it.
  OutputFolder(OutputGate& gate, Output output);

  const fs::path& path() const { return output_.path; }
  /// Whether this writer has written there.
  bool is_own() const { return is_own_; }
  bool is_adopted() const { return is_own_ && receipt_.adopted; }
  /// Takes the files that are there for this writer's, from a release that kept no receipts.
  void adopt();

  // For a folder that is written as a whole.

  /// Refuses now what write() would refuse later, as far as that can be known.
  void check();
  /// Has `fill` write into an empty hidden folder, and puts the result in place of the earlier
  /// output. A folder that is there stays the same folder, since it may be a mount point or have
  /// links to it. A failure leaves nothing.
  void write(const Fill& fill, const Shadows& shadows = {});

  // For a folder that gains one file at a time. The caller keeps other jobs out.

  /// Why the file of that name may not be replaced; empty if it may, or is absent.
  std::string obstacle(const std::string& name);
  void check_file(const std::string& name);
  void write_file(const std::string& name, std::string_view content);
  void remove_file(const std::string& name);
  /// Makes the file of that name ours whatever it comes to hold.
  void claim_log(const std::string& name);

 private:
  void read_receipt();
  void write_receipt();
  /// The earlier output's files, and those that are in the way of `staged`.
  std::set<std::string> files_displaced_by(const FolderReceipt& staged,
                                           const Shadows& shadows) const;
  void move_in(const fs::path& staged, const FolderReceipt& receipt, const Shadows& shadows);

  OutputGate& gate_;
  Output output_;
  FolderReceipt receipt_;
  bool is_own_ = false;
};

}  // namespace shardvox
