// The records of what Shardvox wrote, by which it later tells its own unedited files from others.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "engine/base/files/file.h"

namespace shardvox {

/// The checksum of a file's content.
std::string checksum_of(const fs::path& file);

/// The receipt of a file that stands alone. It is kept in an extended attribute or, on a file
/// system that has none, in the user's cache, so that the user's folder gains no file.
struct FileReceipt {
  std::string writer;
  std::string checksum;

  static std::optional<FileReceipt> read(const fs::path& file);
  /// Records the receipt for `staged`, which is about to be renamed to `file`.
  void attach(const fs::path& staged, const fs::path& file) const;
};

/// The receipt of a folder's files. It is a hidden file in that folder, and so moves with it.
struct FolderReceipt {
  static constexpr const char* kName = ".shardvox-files.json";

  std::string writer;
  /// By relative path, the checksums that a file may have: two while it is being replaced, and none
  /// for a log, whose content keeps changing.
  std::map<std::string, std::set<std::string>> files;
  /// A release that kept no receipts filled the folder, so files that are not listed are ours too.
  bool adopted = false;

  static std::optional<FolderReceipt> read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace shardvox
