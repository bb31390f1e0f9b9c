#include "data/manifests/folders.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "engine/base/error.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {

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

bool is_audio_suffix(std::string_view suffix) {
  constexpr auto kSuffixes = std::to_array<std::string_view>(
      {"wav", "flac", "mp3",  "ogg", "oga", "opus", "sph",  "m4a",  "m4b", "wma", "aac",
       "amr", "aif",  "aiff", "au",  "caf", "wv",   "webm", "mp4",  "mka", "mkv", "mov",
       "avi", "ac3",  "w64",  "3gp", "m4v", "wmv",  "mpg",  "mpeg", "flv", "ogv", "m2ts"});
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

std::vector<fs::path> files_in(const fs::path& folder,
                               const std::function<bool(const fs::path&)>& wanted) {
  std::vector<fs::path> files;
  for (const fs::path& each : folders_in(folder)) {
    for (const fs::directory_entry& entry : visible_entries(each)) {
      if (wanted(entry.path()) && !entry.is_directory()) files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

void require_one_split(const fs::path& folder, const std::vector<fs::path>& files) {
  static const Regex split(R"((?i)^(train|dev|val|test|eval)(?=(id|idation|ing)?($|[-_.])))");
  std::map<std::string, std::string> folders;  // one for each split
  std::set<fs::path> parents;
  for (const fs::path& file : files) parents.insert(file.parent_path());
  for (const fs::path& parent : parents) {
    fs::path subfolder = folder;
    for (const fs::path& part : parent.lexically_relative(folder)) {
      subfolder /= part;
      const std::string name = repair_utf8(part.native());
      for (const std::string_view word : split.find_all(name))
        folders.emplace(lower_case(word), subfolder);
    }
  }
  if (folders.size() < 2) return;
  throw InputError("{} holds several splits; name the folder of one, such as {}", folder.string(),
                   folders.contains("train") ? folders.at("train") : folders.begin()->second);
}

void require_one_series(const fs::path& folder, const std::vector<fs::path>& shards) {
  // From Hugging Face's "-00001-of-00005" on, or else from the last number on.
  static const Regex numbering(R"(\d+-of-\d+.*|\d+(?=[^\d]*$).*)");
  std::set<std::string> patterns;
  for (const fs::path& shard : shards) {
    const std::string name = repair_utf8(shard.filename().native());
    patterns.insert(shard.parent_path() / numbering.replace(name, "*"));
  }
  if (patterns.size() > 1)
    throw InputError("{} holds several splits or subsets; name those that you want, of {}",
                     folder.string(), list_some({patterns.begin(), patterns.end()}));
}

}  // namespace shardvox::data
