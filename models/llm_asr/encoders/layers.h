// What the encoders share.
#pragma once

#include "engine/base/json.h"
#include "engine/nn/norm.h"
#include "engine/nn/ops.h"
#include "models/llm_asr/batch.h"

namespace shardvox::asr {

inline constexpr double kLayerNormEps = 1e-5;  // PyTorch's default

/// A layer norm with the parameters name.weight and name.bias.
nn::Norm add_layer_norm(nn::Model& model, nn::Unit& unit, const std::string& name, int64_t width,
                        double eps = kLayerNormEps);

/// Cuts each of the sequences that lie end to end in `x`, or fills it up with rows of zeros.
at::Tensor resize_each(const at::Tensor& x, const std::vector<int64_t>& lengths,
                       const std::vector<int64_t>& new_lengths);

/// The sizes of a stack of transformer layers.
struct LayerShape {
  int64_t layers;
  int64_t width;
  int64_t heads;
  int64_t hidden;

  /// From a config with these four keys, in that order.
  static LayerShape read(const JsonObject& config, const std::array<const char*, 4>& keys);

  /// Multiply-adds over `rows` that each attend to `span` others.
  double cost(int64_t rows, int64_t span) const {
    const int64_t projections = 4 * width * width;  // Q, K, V and the output
    const int64_t mlp = 2 * width * hidden;
    const int64_t attention = 2 * span * width;  // scores and values
    return static_cast<double>(rows) *
           static_cast<double>(layers * (projections + mlp + attention));
  }
};

/// Whisper's layers, as the units "encoder.layers.N", and then a norm. Qwen3-ASR's differ only in
/// that the keys have a bias. Before the norm, each `pooling` states become their mean.
void add_whisper_layers(nn::Model& model, const LayerShape& shape, bool key_bias,
                        const std::string& last_norm, int64_t pooling = 1);

/// [positions, width]: sines, then cosines.
Weight sinusoids(int64_t positions, int64_t width);

}  // namespace shardvox::asr
