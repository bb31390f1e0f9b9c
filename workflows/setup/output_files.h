// The commands' side of the gate for outputs.
#pragma once

#include "data/manifests/manifest.h"
#include "engine/base/outputs/gate.h"

namespace shardvox::asr {

/// Every file that these manifests are read from.
std::vector<fs::path> files_of(const std::vector<std::string>& manifests,
                               const data::ManifestConfig& config);
std::vector<fs::path> recordings_of(const std::vector<data::Utterance>& utterances);

/// The file that the user gave to `option` of `command`. Throws InputError if that is a recording,
/// as when the name after the option was forgotten.
Output named_output(const std::string& command, const std::string& option, const fs::path& path);

}  // namespace shardvox::asr
