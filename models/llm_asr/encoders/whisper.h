#pragma once

#include "models/llm_asr/features/log_mel.h"
#include "models/llm_asr/encoders/encoder.h"
#include "models/llm_asr/encoders/layers.h"
#include "models/llm_asr/projectors/stack.h"

namespace shardvox::asr {

/// Whisper's encoder, and a stack projector.
class WhisperTower final : public AudioTower {
 public:
  /// `padded`: every utterance fills the whole window, as when Whisper was trained. `front_end` is
  /// its preprocessor_config.json, which must ask for Whisper's own features.
  WhisperTower(nn::Model& model, const JsonObject& config, const JsonObject& front_end, bool padded,
               const StackProjector& projector);

  int64_t max_samples() const override { return 2 * positions_ * LogMel::kHop; }
  int64_t held_samples(int64_t samples) const override { return padded_ ? max_samples() : samples; }
  int64_t states(int64_t samples) const override { return covering(held_samples(samples)); }
  int64_t tokens(int64_t samples) const override { return projector_.rows(projected(samples)); }
  at::Tensor features(std::vector<float> samples, at::Device device,
                      const Masker& mask) const override;
  int64_t feature_elements(int64_t samples) const override {
    return bins_ * LogMel::frames(held_samples(samples));
  }
  double cost(int64_t samples) const override;
  UnitMemory memory(const nn::Unit& unit, int64_t rows, int64_t outputs, bool cuda) const override;

 private:
  static int64_t covering(int64_t samples) { return (LogMel::frames(samples) + 1) / 2; }
  int64_t projected(int64_t samples) const {
    return projector_.keeps_padding ? states(samples) : covering(samples);
  }
  void add_stem(nn::Model& model) const;

  int64_t bins_;
  LayerShape shape_;
  int64_t positions_;
  bool padded_;
  StackProjector projector_;
  LogMel log_mel_;
};

}  // namespace shardvox::asr
