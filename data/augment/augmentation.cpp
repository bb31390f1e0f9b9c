#include "data/augment/augmentation.h"

#include "data/augment/random.h"
#include "kernels/random.h"

namespace shardvox::data {

namespace {

void describe_acoustics(Augmentation& config, Settings& settings) {
  constexpr double kMostDecibels = 100;
  settings.add("augment.noise", config.noise,
               "Recordings of noise to mix in: a folder, a manifest, or a list of those.");
  settings.add("augment.noise_share", config.noise_share, "The share of examples that get noise.")
      .between(0, 1);
  settings
      .add("augment.snr_db", config.snr_db,
           "The range of signal-to-noise ratios at which noise is mixed in.")
      .between(-kMostDecibels, kMostDecibels);
  settings.add("augment.rooms", config.rooms,
               "Impulse responses to reverberate with: a folder, a manifest, or a list of those.");
  settings.declare(Effect::input, {"augment.noise", "augment.rooms"});
  settings.declare(Effect::result, {"augment.noise_share"});
  settings.add("augment.room_share", config.room_share, "The share of examples that get a room.")
      .between(0, 1);
  settings
      .add("augment.telephone_share", config.telephone_share,
           "The share of examples that keep only the band from 300 to 3,400 Hz.")
      .between(0, 1);
  settings
      .add("augment.gain_db", config.gain_db,
           "Each example draws a gain from this range, such as `[-12, 6]`.")
      .between(-kMostDecibels, kMostDecibels);
}

void describe_texts(Augmentation& config, Settings& settings) {
  settings
      .add("augment.no_speech_share", config.no_speech_share,
           "The share of examples that are noise or silence alone, with an empty transcript. They "
           "are added to the batch.")
      .between(0, 0.9);
  settings
      .add("augment.hotword_share", config.hotword_share,
           "The share of examples that are given a list of hotwords: their own rare words among "
           "distractors, or distractors alone.")
      .between(0, 1);
  settings
      .add("augment.hotword_distractors", config.hotword_distractors,
           "The most distractors in an example's list of hotwords.")
      .between(0, 1000);
  settings
      .add("augment.hotword_respelt_share", config.hotword_respelt_share,
           "The share of an example's listed words that get a letter changed, in the list and the "
           "transcript alike, so that the model must read the spelling from the list.")
      .between(0, 1);
}

}  // namespace

double Range::draw(std::string_view choice, std::uint64_t key) const {
  return std::lerp(lowest, highest, uniform(choice, key));
}

void read_setting(const Given& given, Range& field) {
  std::vector<double> bounds;
  shardvox::read_setting(given, bounds);
  if (bounds.empty() || bounds.size() > 2 || bounds.front() > bounds.back())
    given.refuse("a number, or a range with the lower bound first, such as [0, 20]");
  field = {bounds.front(), bounds.back()};
}

void Augmentation::describe(Settings& settings) {
  settings
      .add("augment.speeds", speeds,
           "Speed perturbation: each use of an utterance draws one of these, such as `[0.9, 1, "
           "1.1]`.")
      .between(0.5, 2);
  settings.add("augment.time_masks", time_masks, "SpecAugment: how many spans of time are masked.")
      .between(0, 1000);
  settings
      .add("augment.time_mask_frames", time_mask_frames,
           "The longest span of masked time, in frames of 10 ms.")
      .between(1, 1e6);
  settings
      .add("augment.time_mask_share", time_mask_share,
           "The longest span of masked time, as a share of the utterance.")
      .between(0, 1);
  settings
      .add("augment.frequency_masks", frequency_masks,
           "SpecAugment: how many bands of mel bins are masked.")
      .between(0, 1000);
  settings
      .add("augment.frequency_mask_bins", frequency_mask_bins,
           "The widest band of masked mel bins.")
      .between(1, 1e6);
  describe_acoustics(*this, settings);
  describe_texts(*this, settings);
}

void Augmentation::check() const {
  const Augmentation defaults;
  if (noise.empty() && (noise_share != defaults.noise_share || snr_db != defaults.snr_db))
    throw InputError("augment.noise_share and augment.snr_db need augment.noise; name some noise");
  if (rooms.empty() && room_share != defaults.room_share)
    throw InputError("augment.room_share needs augment.rooms; name some impulse responses");
  if (hotword_share == 0 && (hotword_distractors != defaults.hotword_distractors ||
                             hotword_respelt_share != defaults.hotword_respelt_share))
    throw InputError(
        "augment.hotword_distractors and hotword_respelt_share need augment.hotword_share");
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
