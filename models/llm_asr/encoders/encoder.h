#pragma once

#include "models/llm_asr/batch.h"

namespace shardvox::asr {

/// The sizes with which one utterance passes through an encoder.
struct EncodedSizes {
  int64_t held_samples;
  int64_t states;
  std::vector<int64_t> windows;
  Shape features;
  double cost;
};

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
  /// An utterance's rows in the encoder's output, which are fewer if it pools them.
  virtual int64_t outputs(int64_t samples) const { return states(samples); }
  /// The first of the states, which cover audio rather than padding.
  virtual int64_t audible_states(int64_t samples) const { return states(samples); }
  /// All the states, cut into the spans that attend to each other.
  virtual std::vector<int64_t> windows(int64_t samples) const { return {states(samples)}; }

  /// An encoder that hears no spectrum takes the waveform, and a Masker sees that in rows of 10 ms.
  virtual bool hears_spectrum() const { return true; }
  /// The features in fp32 on `device`, for EncodedSizes::held_samples. `mask` sees the spectrogram
  /// of the utterance's own audio.
  virtual at::Tensor features(std::vector<float> samples, int64_t held_samples, at::Device device,
                              const Masker& mask) const = 0;
  /// What features() returns: [frames, bins].
  virtual Shape feature_shape(int64_t samples) const = 0;

  /// Multiply-adds of a forward pass, for balancing the ranks.
  virtual double cost(int64_t samples) const = 0;

  EncodedSizes sizes(int64_t samples) const {
    return {held_samples(samples), states(samples), windows(samples), feature_shape(samples),
            cost(samples)};
  }
  /// The sizes if the utterance is not padded to whole windows, for an encoder that pads so.
  virtual EncodedSizes sizes_at_own_length(int64_t samples) const { return sizes(samples); }
};

}  // namespace shardvox::asr
