#include "models/llm_asr/encoders/layers.h"

#include <cmath>

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

void add_whisper_layer(nn::Model& model, const LayerShape& shape, bool key_bias, int64_t index) {
  nn::Unit& unit = model.add_unit(fmt::format("encoder.layers.{}", index));
  const auto name = [&](const char* leaf) { return unit.name + "." + leaf; };
  const int64_t width = shape.width;
  const nn::Norm attention_norm = add_layer_norm(model, unit, name("self_attn_layer_norm"), width);
  const Linear& qkv = Linear::add(model, unit, {width},
                                  {{name("self_attn.q_proj"), width, true},
                                   {name("self_attn.k_proj"), width, key_bias},
                                   {name("self_attn.v_proj"), width, true}});
  const Linear& out =
      Linear::add(model, unit, {width}, {{name("self_attn.out_proj"), width, true}});
  const nn::Norm mlp_norm = add_layer_norm(model, unit, name("final_layer_norm"), width);
  const Linear& up = Linear::add(model, unit, {width}, {{name("fc1"), shape.hidden, true}});
  const Linear& down = Linear::add(model, unit, {shape.hidden}, {{name("fc2"), width, true}});
  unit.forward = [=, heads = shape.heads, &qkv, &out, &up, &down](const Tensors& input,
                                                                  const nn::Batch& batch) {
    const AudioInput& audio = speech(batch).audio;
    const at::Tensor& row_keys = audio.row_keys;
    nn::ResidualBlock attention(nn::ResidualSum::from_chain(input), attention_norm, out,
                                qkv.input_dropout(row_keys));
    const Tensors parts = qkv(attention.normed(), row_keys).unflatten(1, {3, heads, -1}).unbind(1);
    const at::Tensor attended =
        nn::attention(parts[0], parts[1], parts[2], audio.packing, /*causal=*/false);
    nn::ResidualBlock mlp(attention.end(attended, row_keys), mlp_norm, down,
                          up.input_dropout(row_keys));
    return mlp.end(nn::linear_gelu(up, mlp.normed(), row_keys), row_keys).to_chain();
  };
}

/// An utterance's last rows are dropped if they are too few for a mean.
at::Tensor pooled(const at::Tensor& x, const std::vector<int64_t>& lengths, int64_t pooling) {
  std::vector<int64_t> kept = lengths;
  for (int64_t& length : kept) length -= length % pooling;
  return resize_each(x, lengths, kept).unflatten(0, {-1, pooling}).mean(1);
}

}  // namespace

nn::Norm add_layer_norm(nn::Model& model, nn::Unit& unit, const std::string& name, int64_t width,
                        double eps) {
  return {.kind = nn::Norm::Kind::layer,
          .weight = &model.add_parameter(unit, name + ".weight", constant_weight({width}, 1)),
          .bias = &model.add_parameter(unit, name + ".bias", constant_weight({width}, 0)),
          .eps = eps};
}

at::Tensor resize_each(const at::Tensor& x, const std::vector<int64_t>& lengths,
                       const std::vector<int64_t>& new_lengths) {
  if (new_lengths == lengths) return x;
  Tensors parts = x.split_with_sizes(lengths);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const int64_t added = new_lengths[i] - lengths[i];
    parts[i] = added > 0 ? at::constant_pad_nd(parts[i], {0, 0, 0, added})
                         : parts[i].narrow(0, 0, new_lengths[i]);
  }
  return at::cat(parts);
}

LayerShape LayerShape::read(const JsonObject& config, const std::array<const char*, 4>& keys) {
  const LayerShape shape{config.size(keys[0]), config.size(keys[1]), config.size(keys[2]),
                         config.size(keys[3])};
  if (shape.width % shape.heads != 0)
    config.refuse(keys[2], fmt::format("it must divide {}", keys[1]));
  return shape;
}

void add_whisper_layers(nn::Model& model, const LayerShape& shape, bool key_bias,
                        const std::string& last_norm, int64_t pooling) {
  for (int64_t index = 0; index < shape.layers; ++index)
    add_whisper_layer(model, shape, key_bias, index);
  nn::Unit& unit = model.add_unit(last_norm);
  unit.forward = [norm = add_layer_norm(model, unit, unit.name, shape.width), pooling](
                     const Tensors& input, const nn::Batch& batch) {
    const at::Tensor x = nn::ResidualSum::from_chain(input).total();
    if (pooling == 1) return Tensors{norm(x).value};
    return Tensors{norm(pooled(x, speech(batch).audio.states, pooling)).value};
  };
}

Weight sinusoids(int64_t positions, int64_t width) {
  const auto read = [width](int64_t first, std::span<float> to) {
    constexpr double kLongestTimescale = 1e4;
    const int64_t half = width / 2;
    for (int64_t i = 0; i < std::ssize(to); ++i) {
      const int64_t position = (first + i) / width;
      const int64_t column = (first + i) % width;
      const double exponent = -static_cast<double>(column % half) / static_cast<double>(half - 1);
      const double angle = static_cast<double>(position) * std::pow(kLongestTimescale, exponent);
      to[i] = static_cast<float>(column < half ? std::sin(angle) : std::cos(angle));
    }
  };
  return {{positions, width}, "sinusoids", read};
}

}  // namespace shardvox::asr
