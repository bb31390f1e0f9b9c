#include "models/llm_asr/encoders/whisper.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

/// Each row with its two neighbours, [rows, channels * 3], so that a convolution is a product.
/// An utterance's ends see zeros, never another utterance.
at::Tensor neighbourhoods(const at::Tensor& x, const std::vector<int64_t>& lengths,
                          int64_t stride) {
  Tensors parts;
  for (const at::Tensor& own : x.split_with_sizes(lengths))
    parts.push_back(at::constant_pad_nd(own, {0, 0, 1, 1}).unfold(0, 3, stride));
  return at::cat(parts).flatten(1);
}

int64_t checked_bins(const JsonObject& config) {
  if (config.at("model_type") != "whisper")
    config.refuse("model_type", "model.encoder must be a Whisper model");
  config.expect("activation_function", "gelu");
  config.expect("quantization_config", nullptr);
  config.expect("apply_spec_augment", false);
  for (const char* key :
       {"dropout", "attention_dropout", "activation_dropout", "encoder_layerdrop"})
    config.expect(key, 0);
  return config.size("num_mel_bins");
}

}  // namespace

WhisperTower::WhisperTower(nn::Model& model, const JsonObject& config, const JsonObject& front_end,
                           bool padded, const StackProjector& projector)
    : bins_(checked_bins(config)),
      shape_(LayerShape::read(
          config, {"encoder_layers", "d_model", "encoder_attention_heads", "encoder_ffn_dim"})),
      positions_(config.size("max_source_positions")),
      padded_(padded),
      projector_(projector),
      log_mel_(bins_, front_end) {
  add_stem(model);
  add_whisper_layers(model, shape_, /*key_bias=*/false, "encoder.layer_norm");
  projector_.add(model, shape_.width, [this](int64_t samples) { return projected(samples); });
}

void WhisperTower::add_stem(nn::Model& model) const {
  const int64_t width = shape_.width;
  nn::Unit& unit = model.add_unit("encoder.conv");
  const Linear& first = Linear::add(model, unit, {bins_, 3}, {{"encoder.conv1", width, true}});
  const Linear& second = Linear::add(model, unit, {width, 3}, {{"encoder.conv2", width, true}});
  nn::Parameter& positions =
      model.add_parameter(unit, "encoder.embed_positions.weight", sinusoids(positions_, width));
  positions.trainable = false;  // they are fixed sinusoids
  unit.forward = [&](const Tensors&, const nn::Batch& batch) {
    const AudioInput& audio = speech(batch).audio;
    at::Tensor x = audio.features.to(positions.value.scalar_type());
    x = nn::linear_gelu(first, neighbourhoods(x, audio.frames, 1));
    x = nn::linear_gelu(second, neighbourhoods(x, audio.frames, 2));
    Tensors places;
    for (const int64_t length : audio.packing.lengths)
      places.push_back(positions.value.narrow(0, 0, length));
    return Tensors{x + at::cat(places)};
  };
}

at::Tensor WhisperTower::features(std::vector<float> samples, at::Device device,
                                  const Masker& mask) const {
  const int64_t own = LogMel::frames(std::ssize(samples));
  at::Tensor mel = log_mel_(std::move(samples), held_samples(0), device);
  mask(mel.narrow(0, 0, own));
  return mel;
}

UnitMemory WhisperTower::memory(const nn::Unit& unit, int64_t rows, int64_t outputs,
                                bool /*cuda*/) const {
  const int64_t state = rows * shape_.width;
  if (unit.name == "projector")
    return {state, state + outputs * projector_.hidden, state + outputs * projector_.hidden};
  if (unit.name == "encoder.conv") return {0, 6 * rows * bins_ + 6 * state, 4 * state};
  if (unit.name == "encoder.layer_norm") return {state, state, state};
  return shape_.memory(rows);
}

double WhisperTower::cost(int64_t samples) const {
  const int64_t rows = states(samples);
  return shape_.cost(rows, rows) +
         static_cast<double>(rows * shape_.width * (6 * bins_ + 3 * shape_.width));
}

}  // namespace shardvox::asr
