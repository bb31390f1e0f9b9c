#pragma once

#include <ATen/ATen.h>

#include "engine/base/json.h"

namespace shardvox::asr {

/// fp32 [head_size / 2], before any scaling.
at::Tensor plain_rope_frequencies(double theta, int64_t head_size);

/// A Llama, Qwen2 or Qwen3 config.json, as transformers 4 or 5 writes it.
struct LlamaConfig {
  /// Refuses by name any feature that is not implemented.
  explicit LlamaConfig(const JsonObject& config);

  std::string model_type;
  int64_t vocabulary;
  int64_t width;
  int64_t hidden;
  int64_t layers;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t context;
  double norm_eps;
  bool tied;
  bool qkv_bias;
  bool out_bias;
  bool mlp_bias;
  bool head_norms;
  std::optional<int64_t> eos;
  double rope_theta;
  at::Tensor rope_frequencies;  ///< fp32 [head_size / 2]
};

}  // namespace shardvox::asr
