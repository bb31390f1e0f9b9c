#include "tests/dry_gpu/mailbox.h"

#include <fstream>
#include <thread>

#include "tests/dry_gpu/gpu.h"

namespace dry_gpu {
namespace {

namespace fs = std::filesystem;

void await(const fs::path& path) {
  constexpr std::chrono::microseconds kPause(200);
  while (!fs::exists(fs::symlink_status(path))) std::this_thread::sleep_for(kPause);
}

}  // namespace

Mailbox::Mailbox(const std::string& job) : folder_(options().folder / job) {
  if (options().folder.empty()) fault("NCCL needs DRY_GPU_FOLDER");
  fs::create_directories(folder_);
}

// Making a symbolic link is atomic, and its target can be any text.
std::string Mailbox::post(const std::string& name, const std::string& note) const {
  std::error_code exists;
  fs::create_symlink(note, folder_ / name, exists);
  return exists ? fs::read_symlink(folder_ / name).string() : note;
}

std::string Mailbox::await_note(const std::string& name) const {
  await(folder_ / name);
  return fs::read_symlink(folder_ / name);
}

void Mailbox::send(const std::string& name, const void* data, std::int64_t bytes) const {
  const fs::path unfinished = folder_ / (name + ".part");
  std::ofstream(unfinished, std::ios::binary).write(static_cast<const char*>(data), bytes);
  fs::rename(unfinished, folder_ / name);
}

void Mailbox::receive(const std::string& name, void* data, std::int64_t bytes) const {
  await(folder_ / name);
  if (!std::ifstream(folder_ / name, std::ios::binary).read(static_cast<char*>(data), bytes))
    fault(fmt::format("the message {} has fewer than {} bytes", name, bytes));
  fs::remove(folder_ / name);
}

}  // namespace dry_gpu
