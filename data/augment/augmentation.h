#pragma once

#include "engine/base/settings.h"

namespace shardvox::data {

/// A band of frames or of mel bins.
struct Band {
  int64_t dimension;  ///< 0 for frames
  int64_t first;
  int64_t count;
};

/// A setting's two bounds, or one number for both.
struct Range {
  double lowest = 0;
  double highest = 0;

  double draw(std::string_view choice, std::uint64_t key) const;
  bool operator==(const Range&) const = default;
};

void read_setting(const Given& given, Range& field);
inline Json write_setting(const Range& field) {
  return Json::array({field.lowest, field.highest});
}

/// What changes a training utterance. Each choice follows from a key alone.
struct Augmentation {
  std::vector<double> speeds;
  int64_t time_masks = 0;
  int64_t time_mask_frames = 50;
  double time_mask_share = 0.2;
  int64_t frequency_masks = 0;
  int64_t frequency_mask_bins = 10;
  std::vector<fs::path> noise;
  double noise_share = 0.6;
  Range snr_db{0, 15};
  std::vector<fs::path> rooms;
  double room_share = 0.4;
  double telephone_share = 0;
  Range gain_db;
  double no_speech_share = 0;
  double hotword_share = 0;
  int64_t hotword_distractors = 30;
  double hotword_respelt_share = 0.5;

  void describe(Settings& settings);
  /// Throws InputError if a key was changed that has no effect without another.
  void check() const;

  double speed(std::uint64_t key) const;
  /// SpecAugment's masks for a spectrogram of this size.
  std::vector<Band> masks(std::uint64_t key, int64_t frames, int64_t bins) const;
};

}  // namespace shardvox::data
