#include "engine/base/outputs/folder.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/hash.h"

namespace shardvox {
namespace {

bool holds_anything(const fs::path& folder) {
  const auto is_content = [](const fs::directory_entry& entry) {
    const fs::path name = entry.path().filename();
    return name != Staging::kInside && name != "lost+found";  // a new file system has that
  };
  return fs::exists(folder) && std::ranges::any_of(fs::directory_iterator(folder), is_content);
}

FolderReceipt sync_and_list(const fs::path& staged, const Output& output) {
  FolderReceipt receipt{output.writer_id()};
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged)) {
    File(entry, File::Mode::read).sync();
    if (entry.is_regular_file())
      receipt.files[entry.path().lexically_relative(staged)] = {checksum_of(entry)};
  }
  return receipt;
}

/// Also the folders below `root` that this leaves empty.
void remove_with_folders(const fs::path& root, const fs::path& name) {
  fs::remove(root / name);
  std::error_code not_empty;
  for (fs::path folder = name.parent_path(); !folder.empty(); folder = folder.parent_path()) {
    if (!fs::is_symlink(root / folder)) fs::remove(root / folder, not_empty);
  }
}

}  // namespace

OutputFolder::OutputFolder(OutputGate& gate, Output output)
    : gate_(gate), output_(std::move(output)) {
  if (!fs::exists(path()) && fs::is_symlink(path()))
    throw InputError("{} is a link to {}, which does not exist; make that folder", path().string(),
                     fs::read_symlink(path()).string());
  if (fs::exists(path()) && !fs::is_directory(path()))
    throw InputError("{}: {} is a file; name a folder", output_.label, path().string());
  read_receipt();
}

void OutputFolder::read_receipt() {
  receipt_ = FolderReceipt::read(path()).value_or(FolderReceipt());
  is_own_ = receipt_.writer == output_.writer_id();
}

void OutputFolder::write_receipt() {
  if (!is_own_) receipt_ = {output_.writer_id()};
  is_own_ = true;
  receipt_.write(path());
}

void OutputFolder::adopt() {
  if (!receipt_.writer.empty()) return;
  receipt_ = {.writer = output_.writer_id(), .adopted = true};
  is_own_ = true;
  write_receipt();
}

std::string OutputFolder::obstacle(const std::string& name) {
  using Origin = OutputGate::Origin;
  return gate_.obstacle(path() / name, [&] {
    if (!is_own_) return Origin::foreign;
    if (!receipt_.files.contains(name)) return receipt_.adopted ? Origin::own : Origin::foreign;
    const std::set<std::string>& checksums = receipt_.files.at(name);
    const bool is_log = checksums.empty();
    const bool is_intact = is_log || checksums.contains(checksum_of(path() / name));
    return is_intact ? Origin::own : Origin::edited;
  });
}

void OutputFolder::check_file(const std::string& name) {
  if (const std::string reason = obstacle(name); !reason.empty())
    throw InputError("{} {}", output_.label, reason);
}

void OutputFolder::check() {
  if (!is_own_ && !gate_.overwrites() && holds_anything(path()))
    throw InputError(
        "{}: {} is there already, with files that this command did not write. Choose another "
        "name, or give --overwrite",
        output_.label, path().string());
  for (const auto& [name, checksums] : receipt_.files) check_file(name);
}

void OutputFolder::write(const Fill& fill, const Shadows& shadows) {
  const Staging staging(path());
  const fs::path staged = staging.content();
  fs::create_directory(staged);
  fill(staged);
  const FolderReceipt receipt = sync_and_list(staged, output_);
  if (fs::exists(path())) {
    move_in(staged, receipt, shadows);
  } else {
    receipt.write(staged);
    publish_folder(staged, path());
  }
  read_receipt();
}

std::set<std::string> OutputFolder::files_displaced_by(const FolderReceipt& staged,
                                                       const Shadows& shadows) const {
  std::set<std::string> names;
  std::set<fs::path> folders;
  for (const auto& [name, checksums] : receipt_.files) names.insert(name);
  for (const auto& [name, checksums] : staged.files) {
    names.insert(name);
    folders.insert(fs::path(name).parent_path());
  }
  for (const fs::path& folder : folders) {
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(path() / folder, absent)) {
      if (shadows && shadows(entry)) names.insert(folder / entry.path().filename());
    }
  }
  return names;
}

void OutputFolder::move_in(const fs::path& staged, const FolderReceipt& receipt,
                           const Shadows& shadows) {
  read_receipt();  // the folder may have changed during the work
  if (!is_own_) check();
  const std::set<std::string> displaced = files_displaced_by(receipt, shadows);
  for (const std::string& name : displaced) check_file(name);
  // In this order, a kill never leaves old files beside new ones, nor one that is in no receipt.
  for (const std::string& name : displaced) remove_with_folders(path(), name);
  receipt.write(path());
  std::set<fs::path> folders;
  for (const auto& [name, checksums] : receipt.files) {
    const fs::path file = path() / name;
    fs::create_directories(file.parent_path());
    fs::rename(staged / name, file);
    folders.insert(file.parent_path());
  }
  for (const fs::path& folder : folders) sync_folder(folder);
}

void OutputFolder::write_file(const std::string& name, std::string_view content) {
  check_file(name);
  if (!is_own_) write_receipt();
  std::set<std::string>& checksums = receipt_.files[name];
  checksums = {to_hex(hash(content))};
  // A kill may leave either the old content or the new.
  if (fs::exists(path() / name)) checksums.insert(checksum_of(path() / name));
  write_receipt();
  write_atomically(path() / name, content);
}

void OutputFolder::remove_file(const std::string& name) {
  check_file(name);
  fs::remove(path() / name);
}

void OutputFolder::claim_log(const std::string& name) {
  check_file(name);
  if (!is_own_) write_receipt();
  if (receipt_.files.contains(name)) return;
  receipt_.files[name] = {};
  write_receipt();
}

}  // namespace shardvox
