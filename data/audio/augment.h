#pragma once

#include "engine/base/settings.h"

namespace shardvox::data {

/// A band of frames or of mel bins.
struct Band {
  int64_t dimension;  ///< 0 for frames
  int64_t first;
  int64_t count;
};

/// What changes a training utterance. Each choice follows from a key alone.
struct Augmentation {
  std::vector<double> speeds;
  int64_t time_masks = 0;
  int64_t time_mask_frames = 50;
  double time_mask_share = 0.2;
  int64_t frequency_masks = 0;
  int64_t frequency_mask_bins = 10;

  void describe(Settings& settings);
  double speed(std::uint64_t key) const;
  /// SpecAugment's masks for a spectrogram of this size.
  std::vector<Band> masks(std::uint64_t key, int64_t frames, int64_t bins) const;
};

}  // namespace shardvox::data
