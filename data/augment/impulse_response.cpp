#include "data/augment/impulse_response.h"

#include "data/augment/effects.h"
#include "engine/base/error.h"

namespace shardvox::data {

std::vector<float> read_impulse_response(const AudioReader& reader, const AudioSource& source,
                                         int64_t samples) {
  constexpr int64_t kMostResponseSamples = 10 * kSampleRate;  // even a cathedral is silent by then
  constexpr double kLeastDecayDb = 20;
  if (samples <= kMostResponseSamples) return reader.read(source);
  std::vector<float> start = reader.read_piece(source, /*first=*/0, kMostResponseSamples);
  const std::span<const float> second_half = std::span(start).subspan(start.size() / 2);
  if (loudest_level(second_half) > loudest_level(start) - kLeastDecayDb)
    throw InputError(
        "{} lasts {} s and does not die away in its first {} s, so it is no impulse response. "
        "Remove it, or list the segment that is one",
        source.path, samples / kSampleRate, kMostResponseSamples / kSampleRate);
  return start;
}

}  // namespace shardvox::data
