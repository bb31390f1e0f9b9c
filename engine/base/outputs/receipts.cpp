#include "engine/base/outputs/receipts.h"

#include <sys/xattr.h>

#include <fstream>
#include <sstream>

#include "engine/base/files/cache.h"
#include "engine/base/hash.h"
#include "engine/base/json.h"

namespace shardvox {
namespace {

constexpr const char* kAttribute = "user.shardvox.receipt";

fs::path cached_receipt_of(const fs::path& file) {
  return cache_folder() / "receipts" / to_hex(hash(file.native()));
}

/// A receipt may have come with someone else's folder, and must not lead out of it.
bool stays_inside(const fs::path& name) {
  return name.is_relative() && std::ranges::find(name, "..") == name.end();
}

}  // namespace

std::string checksum_of(const fs::path& file) {
  return to_hex(hash_file(file));
}

std::optional<FileReceipt> FileReceipt::read(const fs::path& file) {
  constexpr std::size_t kMostBytes = 128;
  std::string text(kMostBytes, '\0');
  if (const ssize_t size = getxattr(file.c_str(), kAttribute, text.data(), text.size()); size > 0) {
    text.resize(size);
  } else {
    text.clear();
    std::getline(std::ifstream(cached_receipt_of(file)), text);
  }
  FileReceipt receipt;
  if (std::istringstream(text) >> receipt.writer >> receipt.checksum) return receipt;
  return std::nullopt;
}

void FileReceipt::attach(const fs::path& staged, const fs::path& file) const {
  const std::string text = writer + " " + checksum;
  if (setxattr(staged.c_str(), kAttribute, text.data(), text.size(), /*flags=*/0) == 0) return;
  // If the cache is read-only too, the next job asks before it replaces the file.
  private_cache_folder("receipts");
  std::ofstream(cached_receipt_of(file)) << text;
}

std::optional<FolderReceipt> FolderReceipt::read(const fs::path& folder) {
  std::ifstream file(folder / kName);
  try {
    const Json content = Json::parse(file);
    FolderReceipt receipt{content.at("writer"), content.at("files"), content.at("adopted")};
    std::erase_if(receipt.files, [](const auto& entry) { return !stays_inside(entry.first); });
    return receipt;
  } catch (const Json::exception&) {
    return std::nullopt;  // it is absent or damaged
  }
}

void FolderReceipt::write(const fs::path& folder) const {
  const Json content{{"writer", writer}, {"files", files}, {"adopted", adopted}};
  write_atomically(folder / kName, dump_json(content, 2) + "\n");
}

}  // namespace shardvox
