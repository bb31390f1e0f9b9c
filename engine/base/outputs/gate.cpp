#include "engine/base/outputs/gate.h"

#include <sys/stat.h>

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"

namespace shardvox {
namespace {

std::optional<std::pair<std::uint64_t, std::uint64_t>> device_and_inode(const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return std::nullopt;
  return std::pair{status.st_dev, status.st_ino};
}

void refuse_if(const Output& output, const std::string& obstacle) {
  if (!obstacle.empty()) throw InputError("{} {}", output.label, obstacle);
}

bool starts_with(const fs::path& path, std::string_view signature) {
  const File file(path, File::Mode::read);
  std::string head(std::min<int64_t>(std::ssize(signature), file.size()), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(head)));
  return signature.starts_with(head);
}

}  // namespace

fs::path without_links(const fs::path& path) {
  constexpr int kMostLinks = 40;  // as in Linux
  fs::path target = fs::absolute(path);
  for (int followed = 0; followed < kMostLinks && fs::is_symlink(target); ++followed)
    target = target.parent_path() / fs::read_symlink(target);
  target = fs::weakly_canonical(target);
  return target.has_filename() ? target : target.parent_path();
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  const fs::path outer = without_links(folder);
  const fs::path inner = without_links(path);
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

bool is_stream(const fs::path& path) {
  constexpr std::array kOpenFiles{"/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"};
  const auto starts_path = [&](const char* start) { return path.native().starts_with(start); };
  return std::ranges::any_of(kOpenFiles, starts_path) || fs::is_other(path);
}

std::string Output::writer_id() const {
  return to_hex(hash(writer));
}

void OutputGate::protect(const std::vector<fs::path>& inputs) {
  std::ranges::copy(inputs, std::back_inserter(unresolved_inputs_));
}

bool OutputGate::is_input(const fs::path& file) {
  for (const fs::path& input : unresolved_inputs_) {
    if (const auto id = device_and_inode(input)) inputs_.insert(*id);
    heartbeat();
  }
  unresolved_inputs_.clear();
  const auto id = device_and_inode(file);
  return id && inputs_.contains(*id);
}

std::string OutputGate::obstacle(const fs::path& file, const std::function<Origin()>& origin) {
  if (!fs::exists(file)) return "";
  if (fs::is_directory(file))
    return fmt::format("would replace the folder {}; choose another name", file.string());
  if (is_input(file))
    return fmt::format("would replace the input {}; choose another name", file.string());
  if (overwrite_ || fs::is_empty(file)) return "";
  const Origin found = origin();
  if (found == Origin::own) return "";
  return fmt::format("would replace {}, which {}. Choose another name, or give --overwrite",
                     file.string(),
                     found == Origin::edited ? "has been edited since it was written"
                                             : "this command did not write");
}

fs::path OutputGate::check_file(const Output& output) {
  if (is_stream(output.path)) return output.path;
  fs::path file = without_links(output.path);
  const auto origin = [&] {
    const std::optional<FileReceipt> receipt = FileReceipt::read(file);
    if (!receipt || receipt->writer != output.writer_id()) return Origin::foreign;
    return receipt->checksum == checksum_of(file) ? Origin::own : Origin::edited;
  };
  refuse_if(output, obstacle(file, origin));
  return file;
}

void OutputGate::write_file(const Output& output, std::string_view content) {
  OutputFile file(*this, output);
  file.write(content);
  file.finish();
}

void OutputGate::reserve(const Output& output) {
  const auto [earlier, is_new] = labels_.emplace(without_links(output.path), output.label);
  if (!is_new)
    throw InputError("{} and {} name one file, {}; give each its own", earlier->second,
                     output.label, output.path.string());
}

OutputFile::OutputFile(OutputGate& gate, Output output) : gate_(gate), output_(std::move(output)) {
  if (shardvox::is_stream(output_.path)) {
    file_.emplace(output_.path, File::Mode::append);
    return;
  }
  const fs::path file = gate.check_file(output_);
  gate.reserve(output_);
  if (!fs::is_directory(file.parent_path()))
    throw InputError("{}: there is no folder {}", output_.label, file.parent_path().string());
  staging_.emplace(file);
  file_.emplace(staging_->content(), File::Mode::create);
}

void OutputFile::finish() {
  file_->sync();  // a network file system reports a full disk only now
  file_.reset();
  if (!staging_) return;
  const fs::path file = gate_.check_file(output_);  // it may have been edited meanwhile
  const fs::path staged = staging_->content();
  FileReceipt{output_.writer_id(), checksum_of(staged)}.attach(staged, file);
  if (fs::exists(file)) fs::permissions(staged, fs::status(file).permissions());
  fs::rename(staged, file);
  staging_.reset();
  sync_folder(file.parent_path());
}

OutputLog::OutputLog(OutputGate& gate, const Output& output, std::string_view signature)
    : path_(output.path) {
  using Origin = OutputGate::Origin;
  gate.reserve(output);
  const bool is_foreign = fs::is_regular_file(path_) && !starts_with(path_, signature);
  refuse_if(output,
            gate.obstacle(path_, [=] { return is_foreign ? Origin::foreign : Origin::own; }));
  if (is_foreign) fs::remove(path_);
}

void OutputLog::append(std::string_view text) {
  if (!file_) file_.emplace(path_, File::Mode::append);
  file_->write(text);
}

void OutputLog::remove() {
  file_.reset();
  fs::remove(path_);
}

}  // namespace shardvox
