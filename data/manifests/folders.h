// Finding a corpus's files in its folders.
#pragma once

#include <functional>
#include <vector>

#include "engine/base/files/file.h"

namespace shardvox::data {

/// Whether a suffix, without its dot and in lower case, is one of audio files.
bool is_audio_suffix(std::string_view suffix);
bool has_audio_name(const fs::path& path);

/// A folder's entries in order, without hidden ones such as macOS's "._" companions.
std::vector<fs::directory_entry> visible_entries(const fs::path& folder);
/// A folder, and all the folders below it that are not hidden.
std::vector<fs::path> folders_in(const fs::path& folder);
/// The wanted files in a folder and below it, in order of their paths.
std::vector<fs::path> files_in(const fs::path& folder,
                               const std::function<bool(const fs::path&)>& wanted);

// A corpus's top folder would train on its test split, so these throw InputError for it.

/// `files` must not lie in the folders of several splits, such as train/ and dev/.
void require_one_split(const fs::path& folder, const std::vector<fs::path>& files);
/// `shards` must lie in one folder, and differ only in their numbers.
void require_one_series(const fs::path& folder, const std::vector<fs::path>& shards);

}  // namespace shardvox::data
