// What the exports for whisper.cpp and llama.cpp share.
#pragma once

#include "engine/base/weights.h"

namespace shardvox::asr {

/// Parts of our names, each with what takes its place. They apply in turn.
using Renames = std::vector<std::pair<std::string_view, std::string_view>>;

/// Matrices and convolutions are fp16, and the rest fp32. The bias of a one-dimensional convolution
/// becomes a column, which is how those programs add it.
inline Weights ggml_tensors(const Weights& own, const Renames& renames) {
  Weights tensors;
  for (const auto& [own_name, own_weight] : own) {
    std::string name = own_name;
    for (const auto& [from, to] : renames) {
      if (const std::size_t at = name.find(from); at != std::string::npos)
        name.replace(at, from.size(), to);
    }
    Weight weight = own_weight;
    const bool is_multiplied =
        weight.shape.size() > 1 && !own_name.ends_with("embed_positions.weight");
    weight.type = is_multiplied ? kernels::DType::f16 : kernels::DType::f32;
    if (own_name == "encoder.conv1.bias" || own_name == "encoder.conv2.bias")
      weight.shape.push_back(1);
    tensors[name] = weight;
  }
  return tensors;
}

}  // namespace shardvox::asr
