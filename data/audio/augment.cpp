#include "data/audio/augment.h"

#include "engine/base/hash.h"
#include "kernels/random.h"

namespace shardvox::data {

void Augmentation::describe(Settings& settings) {
  settings
      .add("augment.speeds", speeds,
           "Speed perturbation: each use of an utterance draws one of these, such as `[0.9, 1, "
           "1.1]`.")
      .between(0.5, 2);
  settings.add("augment.time_masks", time_masks, "SpecAugment: how many spans of time are masked.")
      .between(0, 1000);
  settings
      .add("augment.time_mask_frames", time_mask_frames, "The longest span, in frames of 10 ms.")
      .between(1, 1e6);
  settings
      .add("augment.time_mask_share", time_mask_share,
           "The longest span of masked time, as a share of the utterance.")
      .between(0, 1);
  settings
      .add("augment.frequency_masks", frequency_masks,
           "SpecAugment: how many bands of mel bins are masked.")
      .between(0, 1000);
  settings.add("augment.frequency_mask_bins", frequency_mask_bins, "The widest band.")
      .between(1, 1e6);
}

double Augmentation::speed(std::uint64_t key) const {
  return speeds.empty() ? 1 : speeds[hash("speed", key) % speeds.size()];
}

std::vector<Band> Augmentation::masks(std::uint64_t key, int64_t frames, int64_t bins) const {
  auto up_to = [stream = hash("masks", key), drawn = 0](int64_t most) mutable {
    const std::uint64_t bits = kernels::combine(stream, drawn);
    drawn += 1;
    return static_cast<int64_t>(bits % (most + 1));
  };
  std::vector<Band> bands;
  const auto add = [&](int64_t dimension, int64_t count, int64_t size, int64_t widest) {
    for (; count > 0; --count) {
      const int64_t width = up_to(std::min(widest, size));
      bands.push_back({dimension, up_to(size - width), width});
    }
  };
  constexpr int64_t kTime = 0;
  constexpr int64_t kFrequency = 1;
  const auto share_frames = static_cast<int64_t>(time_mask_share * static_cast<double>(frames));
  add(kTime, time_masks, frames, std::min(time_mask_frames, share_frames));
  add(kFrequency, frequency_masks, bins, frequency_mask_bins);
  return bands;
}

}  // namespace shardvox::data
