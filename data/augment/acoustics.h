#pragma once

#include "data/augment/augmentation.h"
#include "data/corpus/corpus.h"

namespace shardvox::data {

/// The augmentation that changes a waveform but not its length. Each choice follows from a key.
/// Const methods suit any thread, and throw InputError if a recording cannot be read.
class Acoustics {
 public:
  /// `config` must outlive it.
  Acoustics(const Augmentation& config, AudioReader reader, std::optional<Corpus> noise,
            std::optional<Corpus> rooms)
      : config_(config),
        reader_(std::move(reader)),
        noise_(std::move(noise)),
        rooms_(std::move(rooms)) {}

  /// Applies a room, noise, the telephone band and gain, in that order and each for its share of
  /// the keys.
  void apply(std::span<float> samples, std::uint64_t key) const;
  /// Noise, faint hiss or digital silence.
  std::vector<float> without_speech(int64_t samples, std::uint64_t key) const;

 private:
  /// Reads no more of a noise recording than `samples`, and repeats one that is shorter.
  std::vector<float> draw_noise(int64_t samples, std::uint64_t key) const;
  /// Applies the telephone band and gain.
  void pass_through_channel(std::span<float> samples, std::uint64_t key) const;

  const Augmentation& config_;
  AudioReader reader_;
  std::optional<Corpus> noise_;
  std::optional<Corpus> rooms_;
};

}  // namespace shardvox::data
