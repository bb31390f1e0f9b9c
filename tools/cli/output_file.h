#pragma once

#include "data/manifests/manifest.h"

namespace shardvox::cli {

/// Every file that these manifests are read from.
inline std::vector<fs::path> files_of(const std::vector<std::string>& manifests,
                                      const data::ManifestConfig& config) {
  std::vector<fs::path> files(manifests.begin(), manifests.end());
  for (const std::string& given : manifests) {
    for (const fs::path& manifest : data::expand_manifest(fs::absolute(given), config))
      std::ranges::copy(data::manifest_files(manifest, config), std::back_inserter(files));
  }
  return files;
}

/// Throws InputError now, rather than after the work, if `option`'s file could not be written or
/// would replace one of the inputs. An empty `file` is none.
inline void check_output_file(std::string_view option, const fs::path& file,
                              const std::vector<fs::path>& inputs) {
  if (file.empty()) return;
  const fs::path folder = fs::absolute(file).parent_path();
  if (!fs::is_directory(folder))
    throw InputError("{}: there is no folder {}", option, folder.string());
  if (fs::is_directory(file))
    throw InputError("{}: {} is a folder; name a file", option, file.string());
  for (const fs::path& input : inputs) {
    std::error_code absent;
    if (fs::equivalent(file, input, absent))
      throw InputError("{} would replace the input {}; name another file", option, input.string());
  }
}

}  // namespace shardvox::cli
