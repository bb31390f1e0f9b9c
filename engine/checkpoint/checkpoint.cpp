#include "engine/checkpoint/checkpoint.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "engine/base/hash.h"
#include "engine/base/safetensors.h"
#include "engine/checkpoint/upgrade.h"

namespace shardvox::checkpoint {
namespace {

constexpr std::string_view kStepPrefix = "step-";
constexpr const char* kNextChecksumFile = "CHECKSUMS.next";

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < 0) return std::nullopt;
  return value;
}

/// As `xxhsum -c` reads them.
std::string to_lines(const Checksums& checksums) {
  std::string lines;
  for (const auto& [name, sum] : checksums) lines += fmt::format("XXH3 ({}) = {}\n", name, sum);
  return lines;
}

/// The index and its checksum cannot be replaced in one step, so amend() writes the new checksums
/// aside first. They hold from the moment that the index matches them.
bool next_checksums_hold(const fs::path& folder) {
  if (!fs::exists(folder / kNextChecksumFile)) return false;
  const std::string line = to_lines({{kIndexFile, to_hex(hash(read_file(folder / kIndexFile)))}});
  return read_file(folder / kNextChecksumFile).find(line) != std::string::npos;
}

Checksums read_checksums(const fs::path& folder) {
  const char* file = next_checksums_hold(folder) ? kNextChecksumFile : kChecksumFile;
  std::istringstream lines(read_file(folder / file));
  Checksums checksums;
  for (std::string algorithm, name, equals, sum; lines >> algorithm >> name >> equals >> sum;) {
    if (algorithm != "XXH3" || name.size() < 3 || name.find('/') != std::string::npos) break;
    checksums[name.substr(1, name.size() - 2)] = sum;
  }
  if (!checksums.contains(kIndexFile) || !checksums.contains(rank_file(0))) {
    throw InputError("{} is incomplete", (folder / kChecksumFile).string());
  }
  return checksums;
}

JsonObject read_index(const fs::path& folder) {
  const JsonObject stored = JsonObject::read(folder / kIndexFile);
  return {upgrade_index(stored.json()), stored.where()};
}

Weight join(const std::string& name, Shape shape, std::map<int64_t, Weight> pieces,
            const fs::path& folder) {
  int64_t covered = 0;
  for (const auto& [first, piece] : pieces) {
    if (first == covered) covered += element_count(piece.shape);
  }
  if (covered != element_count(shape))
    throw InputError("{} lacks part of {}; use another checkpoint", folder.string(), name);
  return {std::move(shape), folder.string(),
          [pieces = std::move(pieces)](int64_t first, std::span<float> to) {
            while (!to.empty()) {
              const auto& [start, piece] = *std::prev(pieces.upper_bound(first));
              const int64_t count =
                  std::min(std::ssize(to), start + element_count(piece.shape) - first);
              piece.read(first - start, to.first(count));
              to = to.subspan(count);
              first += count;
            }
          }};
}

}  // namespace

std::string folder_name(int64_t step) {
  return fmt::format("{}{:08}", kStepPrefix, step);
}

std::optional<int64_t> step_of(const std::string& name) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  return parse_count(std::string_view(name).substr(kStepPrefix.size()));
}

std::vector<fs::path> list(const fs::path& parent) {
  std::vector<fs::path> folders;
  if (!fs::is_directory(parent)) return folders;  // any other failure must not look like "none"
  for (const auto& entry : fs::directory_iterator(parent)) {
    if (step_of(entry.path().filename())) folders.push_back(entry.path());
  }
  std::ranges::sort(folders, {}, [](const fs::path& folder) { return step_of(folder.filename()); });
  return folders;
}

bool is_interim(const fs::path& folder) {
  try {
    return JsonObject::read(folder / kIndexFile).get("interim", false);
  } catch (const InputError&) {
    return false;  // whoever opens it reports the damage
  }
}

std::vector<fs::path> list_lasting(const fs::path& parent) {
  std::vector<fs::path> folders = list(parent);
  std::erase_if(folders, is_interim);
  return folders;
}

bool has_other_files(const fs::path& folder) {
  try {
    const Checksums listed = read_checksums(folder);
    return std::ranges::any_of(fs::directory_iterator(folder), [&](const auto& entry) {
      const std::string name = entry.path().filename();
      return !listed.contains(name) && !name.starts_with(kChecksumFile) && !name.starts_with('.');
    });
  } catch (const InputError&) {
    return true;
  }
}

std::string rank_file(int rank) {
  return fmt::format("rank-{:05}.safetensors", rank);
}

std::string piece_name(const char* kind, const std::string& name, int64_t first) {
  return fmt::format("{}/{}@{}", kind, name, first);
}

void seal(const fs::path& folder, Contents contents, Checksums checksums) {
  contents.index["format_version"] = kFormatVersion;
  contents.index["ranks"] = checksums.size();
  std::map<std::string, std::string>& files = contents.attachments;
  files[kIndexFile] = dump_json(contents.index) + "\n";
  files[kModelFile] = dump_json(contents.model, 2) + "\n";
  for (const auto& [name, text] : files) {
    write_atomically(folder / name, text);
    checksums[name] = to_hex(hash(text));
  }
  write_atomically(folder / kChecksumFile, to_lines(checksums));
}

void amend(const fs::path& folder, const Json& fields) {
  settle(folder);
  Json index = JsonObject::read(folder / kIndexFile).json();
  index.update(fields);
  const std::string text = dump_json(index) + "\n";
  Checksums checksums = read_checksums(folder);
  checksums[kIndexFile] = to_hex(hash(text));
  write_atomically(folder / kNextChecksumFile, to_lines(checksums));
  write_atomically(folder / kIndexFile, text);
  settle(folder);
}

void settle(const fs::path& folder) {
  if (next_checksums_hold(folder)) fs::rename(folder / kNextChecksumFile, folder / kChecksumFile);
  fs::remove(folder / kNextChecksumFile);
}

std::string find_damage(const fs::path& folder, int part, int parts) {
  try {
    const Checksums checksums = read_checksums(folder);
    int index = 0;
    for (const auto& [name, sum] : checksums) {
      const bool is_own = index % parts == part;
      index += 1;
      if (is_own && to_hex(hash_file(folder / name)) != sum)
        return name + " does not match its checksum";
    }
    const int ranks = JsonObject::read(folder / kIndexFile).get<int>("ranks");
    return checksums.contains(rank_file(ranks - 1))
               ? ""
               : fmt::format("{} is incomplete", kChecksumFile);
  } catch (const InputError& error) {
    return error.what();
  }
}

Checkpoint::Checkpoint(fs::path folder) : folder_(std::move(folder)), index_(read_index(folder_)) {
  if (index_.size("format_version") > kFormatVersion)
    index_.refuse("format_version", "a newer Shardvox wrote it, so upgrade");
}

Weights Checkpoint::read(const char* kind) const {
  const std::string prefix = std::string(kind) + "/";
  std::map<std::string, std::map<int64_t, Weight>> pieces;
  for (int rank = 0; rank < index_.size("ranks"); ++rank) {
    for (auto& [name, piece] : read_safetensors(folder_ / rank_file(rank))) {
      const std::size_t at = name.rfind('@');
      const auto first = parse_count(std::string_view(name).substr(at + 1));
      if (name.starts_with(prefix) && first && element_count(piece.shape) > 0) {
        pieces[name.substr(prefix.size(), at - prefix.size())][*first] = std::move(piece);
      }
    }
  }
  Weights weights;
  for (const auto& [name, shape] : index_.get<std::map<std::string, Shape>>("shapes")) {
    if (pieces.contains(name) || prefix == std::string(kWeight) + "/")
      weights[name] = join(name, shape, std::move(pieces[name]), folder_);
  }
  return weights;
}

std::vector<Weights> weights_to_average(const std::vector<Checkpoint>& checkpoints) {
  std::vector<Weights> all;
  for (const Checkpoint& each : checkpoints) {
    if (each.index().at("shapes") != checkpoints.front().index().at("shapes")) {
      throw InputError("{} and {} hold different tensors, so they cannot be averaged",
                       each.folder().string(), checkpoints.front().folder().string());
    }
    all.push_back(each.read(kWeight));
  }
  return all;
}

}  // namespace shardvox::checkpoint
