#include "data/manifests/audio_list.h"

#include <algorithm>
#include <array>

#include "engine/base/ascii.h"

namespace shardvox::data {
namespace {

/// The entries of a folder, without hidden ones such as macOS's "._" companions.
std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::directory_entry> entries(fs::directory_iterator(folder, error), {});
  if (error) throw InputError("cannot list {}: {}", folder.string(), error.message());
  std::erase_if(entries, [](const fs::directory_entry& entry) {
    return entry.path().filename().string().starts_with('.');
  });
  std::ranges::sort(entries, {}, [](const fs::directory_entry& entry) { return entry.path(); });
  return entries;
}

}  // namespace

bool is_audio_suffix(std::string_view suffix) {
  constexpr auto kSuffixes = std::to_array<std::string_view>(
      {"wav", "flac", "mp3", "ogg", "oga", "opus", "sph", "m4a", "m4b", "wma", "aac", "amr",
       "aif", "aiff", "au",  "caf", "wv",  "webm", "mp4", "mka", "mkv", "mov", "avi"});
  return std::ranges::count(kSuffixes, suffix) > 0;
}

bool has_audio_name(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return !extension.empty() && is_audio_suffix(std::string_view(extension).substr(1));
}

std::vector<fs::path> folders_in(const fs::path& folder) {
  std::vector<fs::path> folders{folder};
  std::set<fs::path> seen{fs::canonical(folder)};  // links may lead in a circle
  for (std::size_t next = 0; next < folders.size(); ++next) {
    for (const fs::directory_entry& entry : visible_entries(folders[next])) {
      if (!entry.is_directory()) continue;
      const bool is_new = seen.insert(fs::canonical(entry.path())).second;
      if (is_new) folders.push_back(entry.path());
    }
  }
  return folders;
}

std::vector<fs::path> audio_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& each : folders_in(folder)) {
    for (const fs::directory_entry& entry : visible_entries(each)) {
      if (has_audio_name(entry.path()) && !entry.is_directory()) files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

ChunkReader read_audio_list(std::vector<fs::path> files) {
  return [files = std::move(files), next = std::size_t{0}]() mutable -> Chunk {
    std::vector<Utterance> utterances;
    for (; next < files.size() && utterances.size() < kChunkRecords; ++next)
      utterances.push_back({.key = files[next].filename(), .audio = {files[next]}});
    if (utterances.empty()) return {};
    return [utterances = std::move(utterances)] { return utterances; };
  };
}

}  // namespace shardvox::data
