#pragma once

#include "models/llm_asr/batch.h"

namespace shardvox::asr {

/// A family's front end, encoder and projector. Building one adds the units "encoder..." and
/// "projector...", which take a batch's features to [audio tokens, the decoder's width].
/// Lengths are in samples, and const methods suit any thread.
class AudioTower {
 public:
  /// Changes a spectrogram [frames, bins] in place.
  using Masker = std::function<void(const at::Tensor&)>;

  virtual ~AudioTower() = default;

  virtual int64_t max_samples() const = 0;
  /// What is encoded for an utterance, padding included.
  virtual int64_t held_samples(int64_t samples) const { return samples; }
  /// Its rows in the encoder's layers.
  virtual int64_t states(int64_t samples) const = 0;
  /// Those, cut into the spans that attend to each other.
  virtual std::vector<int64_t> windows(int64_t samples) const { return {states(samples)}; }
  /// Its rows in the decoder.
  virtual int64_t tokens(int64_t samples) const = 0;

  /// fp32 [frames, width] on `device`. `mask` sees the spectrogram of the utterance's own audio.
  virtual at::Tensor features(std::vector<float> samples, at::Device device,
                              const Masker& mask) const = 0;

  // For balancing ranks and for the planner.
  virtual int64_t feature_elements(int64_t samples) const = 0;
  /// Multiply-adds of a forward pass.
  virtual double cost(int64_t samples) const = 0;
  /// Of one of its units, for a batch of this many states and tokens.
  virtual UnitMemory memory(const nn::Unit& unit, int64_t states, int64_t tokens,
                            bool cuda) const = 0;
};

}  // namespace shardvox::asr
