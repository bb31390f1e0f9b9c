#pragma once

#include "engine/base/json.h"
#include "models/llm_asr/audio/log_mel.h"
#include "models/llm_asr/batch.h"

namespace shardvox::asr {

/// Whisper's encoder, under the name "encoder". Its units take a batch's features to
/// [states, width].
class WhisperEncoder {
 public:
  /// `padded`: every utterance fills the whole window, as when Whisper was trained.
  WhisperEncoder(nn::Model& model, const JsonObject& config, bool padded);

  /// Refuses a preprocessor_config.json that asks for other features than Whisper's.
  void check_front_end(const JsonObject& config) const;
  /// The encoder's tensors in a Whisper checkpoint, under their names here.
  static Weights rename(const Weights& checkpoint);

  int64_t bins() const { return bins_; }
  int64_t width() const { return width_; }
  int64_t max_samples() const { return 2 * positions_ * LogMel::kHop; }
  /// The samples that are encoded for an utterance, padding included.
  int64_t held_samples(int64_t samples) const { return padded_ ? max_samples() : samples; }
  /// The states that cover this many samples.
  static int64_t states(int64_t samples) { return (LogMel::frames(samples) + 1) / 2; }
  /// Multiply-adds of a forward pass.
  double cost(int64_t samples) const;
  /// Of one of its units, for a batch of this many states.
  UnitMemory memory(const nn::Unit& unit, int64_t rows) const;

  at::Tensor features(std::vector<float> samples, at::Device device) const {
    return log_mel_(std::move(samples), held_samples(0), device);
  }

 private:
  void add_stem(nn::Model& model) const;
  void add_layer(nn::Model& model, int64_t index) const;

  int64_t bins_;
  int64_t width_;
  int64_t layers_;
  int64_t heads_;
  int64_t hidden_;
  int64_t positions_;
  bool padded_;
  LogMel log_mel_;
};

}  // namespace shardvox::asr
