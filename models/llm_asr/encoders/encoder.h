#pragma once

#include "models/llm_asr/batch.h"

namespace shardvox::asr {

/// A front end and an encoder: from audio to [states, width], in the units "encoder...".
/// Lengths are in samples, and const methods suit any thread.
class Encoder {
 public:
  /// Changes a spectrogram [frames, bins] in place.
  using Masker = std::function<void(const at::Tensor&)>;

  virtual ~Encoder() = default;

  /// The first unit takes the batch's features. The encoder must outlive the model's use.
  virtual void add_units(nn::Model& model) const = 0;

  virtual int64_t width() const = 0;
  virtual int64_t max_samples() const = 0;
  /// What is encoded for an utterance, padding included.
  virtual int64_t held_samples(int64_t samples) const { return samples; }
  /// An utterance's rows in the encoder's layers.
  virtual int64_t states(int64_t samples) const = 0;
  /// Its rows in the encoder's output, which are fewer if it pools them.
  virtual int64_t outputs(int64_t samples) const { return states(samples); }
  /// The first of the states, which cover audio rather than padding.
  virtual int64_t audible_states(int64_t samples) const { return states(samples); }
  /// All of them, cut into the spans that attend to each other.
  virtual std::vector<int64_t> windows(int64_t samples) const { return {states(samples)}; }

  /// If not, it takes the waveform, and a Masker sees that in rows of 10 ms.
  virtual bool hears_spectrum() const { return true; }
  /// fp32, on `device`. `mask` sees the spectrogram of the utterance's own audio.
  virtual at::Tensor features(std::vector<float> samples, at::Device device,
                              const Masker& mask) const = 0;
  /// What features() returns: [frames, bins].
  virtual Shape feature_shape(int64_t samples) const = 0;

  /// Multiply-adds of a forward pass, for balancing the ranks.
  virtual double cost(int64_t samples) const = 0;
};

}  // namespace shardvox::asr
