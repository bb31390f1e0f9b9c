#include "models/llm_asr/encoders/sanm_layer.h"

#include "models/llm_asr/encoders/convolution.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

/// The FSMN memory block: x plus its depthwise convolution over time.
at::Tensor fsmn(const at::Tensor& x, const at::Tensor& kernel,
                const std::vector<int64_t>& lengths) {
  return x + convolve_each(x, kernel, lengths, /*rows_behind=*/(kernel.size(2) - 1) / 2);
}

struct SanmLayer {
  int64_t heads;
  nn::Norm attention_norm;
  const Linear* qkv;
  const Linear* out;
  const nn::Parameter* memory;  ///< the adaptor's layers have none
  nn::Norm mlp_norm;
  const Linear* up;
  const Linear* down;
  std::optional<nn::Norm> last_norm;

  Tensors operator()(const Tensors& input, const nn::Batch& batch) const {
    const AudioInput& audio = speech(batch).audio;
    const bool in_projector = memory == nullptr;
    const nn::Packing& packing = in_projector ? audio.block_packing : audio.packing;
    const at::Tensor& row_keys = in_projector ? audio.block_row_keys : audio.row_keys;
    const at::Tensor start = input[0].to(attention_norm.weight->value.scalar_type());
    const Tensors parts =
        (*qkv)(attention_norm(start), row_keys).unflatten(1, {3, heads, -1}).unbind(1);
    at::Tensor bypass = start;
    if (memory != nullptr) {
      bypass = fsmn(parts[2].flatten(1), memory->value, audio.states);
      if (start.size(1) == bypass.size(1))
        bypass = bypass + start;  // the first layer changes the width
    }
    const at::Tensor x = (*out)(
        nn::attention(parts[0], parts[1], parts[2], packing, /*causal=*/false), row_keys, bypass);
    nn::ResidualBlock mlp(x, mlp_norm, *down);
    const at::Tensor y = mlp.finish(at::relu((*up)(mlp.normed(), row_keys)), row_keys);
    return {last_norm ? (*last_norm)(y).value : y};
  }
};

}  // namespace

void add_sanm_layer(nn::Model& model, const std::string& unit_name, const SanmLayerConfig& config) {
  const auto& [shape, inputs, kernel, eps, final_norm] = config;
  nn::Unit& unit = model.add_unit(unit_name);
  const auto name = [&](const char* leaf) { return unit.name + "." + leaf; };
  const int64_t width = shape.width;
  const std::string memory = name("self_attn.fsmn.conv.weight");
  unit.forward = SanmLayer{
      .heads = shape.heads,
      .attention_norm = add_layer_norm(model, unit, name("input_layernorm"), inputs, eps),
      .qkv = &Linear::add(model, unit, {inputs},
                          {{name("self_attn.q_proj"), width, true},
                           {name("self_attn.k_proj"), width, true},
                           {name("self_attn.v_proj"), width, true}}),
      .out = &Linear::add(model, unit, {width}, {{name("self_attn.o_proj"), width, true}}),
      .memory = kernel > 0 ? &model.add_parameter(
                                 unit, memory,
                                 model.random(memory, {width, 1, kernel}, 1 / std::sqrt(kernel)))
                           : nullptr,
      .mlp_norm = add_layer_norm(model, unit, name("post_attention_layernorm"), width, eps),
      .up = &Linear::add(model, unit, {width}, {{name("mlp.fc1"), shape.hidden, true}}),
      .down = &Linear::add(model, unit, {shape.hidden}, {{name("mlp.fc2"), width, true}}),
      .last_norm = final_norm ? std::optional(add_layer_norm(model, unit, name("final_layernorm"),
                                                             width, eps))
                              : std::nullopt,
  };
}

}  // namespace shardvox::asr
