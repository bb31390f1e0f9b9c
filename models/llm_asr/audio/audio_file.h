#pragma once

#include <vector>

#include "engine/base/file.h"

namespace shardvox::asr {

inline constexpr int64_t kSampleRate = 16000;

/// How many samples read_audio() will give, from the file's header alone.
int64_t count_samples(const fs::path& path);

/// Mono at kSampleRate; channels are averaged. Throws InputError if the file is unreadable,
/// shorter than its header says, or holds a value that is not finite.
std::vector<float> read_audio(const fs::path& path);

}  // namespace shardvox::asr
