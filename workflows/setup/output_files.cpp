#include "workflows/setup/output_files.h"

#include "data/manifests/folders.h"

namespace shardvox::asr {

std::vector<fs::path> files_of(const std::vector<std::string>& manifests,
                               const data::ManifestConfig& config) {
  std::vector<fs::path> files(manifests.begin(), manifests.end());
  for (const std::string& given : manifests) {
    for (const fs::path& manifest : data::expand_manifest(fs::absolute(given), config))
      std::ranges::copy(data::manifest_files(manifest, config), std::back_inserter(files));
  }
  return files;
}

std::vector<fs::path> recordings_of(const std::vector<data::Utterance>& utterances) {
  std::vector<fs::path> files;
  files.reserve(utterances.size());
  for (const data::Utterance& utterance : utterances) files.emplace_back(utterance.audio.path);
  return files;
}

Output named_output(const std::string& command, const std::string& option, const fs::path& path) {
  if (data::has_audio_name(path) && fs::exists(path))
    throw InputError("{} would replace the input or another recording, {}; name another file",
                     option, path.string());
  return {option, path, command + " " + option};
}

}  // namespace shardvox::asr
