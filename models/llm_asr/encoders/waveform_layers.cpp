#include "models/llm_asr/encoders/waveform_layers.h"

#include "engine/nn/rehearsal.h"
#include "engine/nn/transfer.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

// fp32 [heads, 2 * longest - 1], by key position minus query position, from the lowest.
constexpr const char* kBiasByOffset = "the relative position bias";
constexpr int64_t kGates = 2;
constexpr int64_t kOutputsPerGate = 4;

/// Half of the buckets are for keys after the query. Half of those are one for each distance, and
/// the others grow logarithmically.
int64_t bucket_of(int64_t offset, const WaveformLayers& config) {
  const int64_t side = config.buckets / 2;
  const int64_t exact = side / 2;
  const int64_t distance = std::abs(offset);
  const int64_t first = offset > 0 ? side : 0;
  if (distance < exact) return first + distance;
  // In fp32, since transformers' rounding decides the edges.
  const auto range = static_cast<float>(
      std::log(static_cast<double>(config.farthest) / static_cast<double>(exact)));
  const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) / range;
  const float bucket = static_cast<float>(exact) + share * static_cast<float>(side - exact);
  return first + std::min(side - 1, static_cast<int64_t>(bucket));
}

void add_position_bias(nn::Model& model, const WaveformLayers& config) {
  nn::Unit& unit = model.add_unit("encoder.encoder.layers.0.attention.rel_attn_embed");
  const std::string name = unit.name + ".weight";
  const nn::Parameter& table =
      model.add_parameter(unit, name, model.random(name, {config.buckets, config.shape.heads}, 1));
  unit.writes = {kBiasByOffset};
  unit.forward = [&table, config](const Tensors& x, const nn::Batch& batch) {
    const int64_t longest = std::ranges::max(speech(batch).audio.states);
    std::vector<int64_t> buckets;
    for (int64_t offset = 1 - longest; offset < longest; ++offset)
      buckets.push_back(bucket_of(offset, config));
    const at::Tensor rows = nn::upload(at::tensor(buckets), x[0].device());
    return Tensors{x[0], table.value.to(at::kFloat).t().index_select(1, rows)};
  };
}

/// [heads, queries, keys] for one utterance, with the last query first. In that order each query's
/// row is the next window of `by_offset`, so the matrix is a view and is never built.
at::Tensor reversed_bias(const at::Tensor& by_offset, int64_t length) {
  const int64_t offsets = 2 * length - 1;
  const at::Tensor own = by_offset.narrow(1, (by_offset.size(1) - offsets) / 2, offsets);
  return own.unfold(1, length, 1);
}

/// WavLM scales the position bias for each query and head, by two gates on that head's input.
struct BiasGate {
  const nn::Parameter* weight;
  const nn::Parameter* bias;
  const nn::Parameter* constant;

  /// a * (b * constant - 1) + 2, for the gates a and b: fp32 [rows, heads].
  at::Tensor operator()(const at::Tensor& x, int64_t heads) const {
    const at::Tensor outputs =
        at::addmm(bias->value.to(at::kFloat), x.reshape({x.size(0) * heads, -1}).to(at::kFloat),
                  weight->value.t().to(at::kFloat));
    const Tensors gates =
        outputs.view({-1, heads, kGates, kOutputsPerGate}).sum(3).sigmoid().unbind(2);
    return gates[0] * (gates[1] * constant->value.view({heads}) - 1) + 2;
  }
};

/// The row that each takes if every sequence is turned round where it lies.
at::Tensor reversed_rows(const std::vector<int64_t>& lengths) {
  std::vector<int64_t> rows;
  for (const int64_t length : lengths) {
    const int64_t start = std::ssize(rows);
    for (int64_t row = start + length - 1; row >= start; --row) rows.push_back(row);
  }
  return at::tensor(rows);
}

/// softmax(q k^T / sqrt(head size) + gate * bias) v, an utterance at a time, since packed attention
/// takes no bias. fp16 is widened, since WavLM's scores overflow it.
at::Tensor biased_attention(const Tensors& qkv, const at::Tensor& gate, const at::Tensor& by_offset,
                            const std::vector<int64_t>& lengths) {
  const at::ScalarType narrow = qkv[0].scalar_type();
  const at::ScalarType type =
      narrow == at::kBFloat16 && nn::is_gpu(gate.device()) ? narrow : at::kFloat;
  const at::Tensor reversed = nn::upload(reversed_rows(lengths), gate.device());
  const auto by_utterance = [&](const at::Tensor& x) {
    return x.transpose(0, 1).split_with_sizes(lengths, 1);
  };
  const Tensors q = by_utterance(qkv[0].index_select(0, reversed).to(type));
  const Tensors k = by_utterance(qkv[1].to(type));
  const Tensors v = by_utterance(qkv[2].to(type));
  const Tensors gates =
      gate.t().index_select(1, reversed).unsqueeze(2).split_with_sizes(lengths, 1);
  Tensors attended;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const at::Tensor bias = (gates[i] * reversed_bias(by_offset, lengths[i])).to(type);
    attended.push_back(nn::attention_with_bias(q[i], k[i], v[i], bias).transpose(0, 1));
  }
  return at::cat(attended).flatten(1).to(narrow).index_select(0, reversed);
}

struct WaveformLayer {
  int64_t heads;
  bool norm_first;
  nn::Norm attention_norm;
  const Linear* qkv;
  const Linear* out;
  nn::Norm mlp_norm;
  const Linear* up;
  const Linear* down;
  std::optional<BiasGate> gate;

  at::Tensor attend(const nn::Activation& x, const Tensors& input, const AudioInput& audio) const {
    const Tensors parts = (*qkv)(x, audio.row_keys).unflatten(1, {3, heads, -1}).unbind(1);
    if (gate) return biased_attention(parts, (*gate)(x.value, heads), input[1], audio.states);
    return nn::attention(parts[0], parts[1], parts[2], audio.packing, /*causal=*/false);
  }

  Tensors operator()(const Tensors& input, const nn::Batch& batch) const {
    const AudioInput& audio = speech(batch).audio;
    const at::Tensor& row_keys = audio.row_keys;
    if (norm_first) {
      nn::ResidualBlock attention(input[0], attention_norm, *out);
      const at::Tensor attended = attend(attention.normed(), input, audio);
      nn::ResidualBlock mlp(attention.end(attended, row_keys), mlp_norm, *down);
      return {mlp.finish(nn::linear_gelu(*up, mlp.normed(), row_keys), row_keys)};
    }
    const at::Tensor attended = attend(input[0], input, audio);
    const nn::Activation x = attention_norm((*out)(attended, row_keys, input[0]));
    return {mlp_norm((*down)(nn::linear_gelu(*up, x, row_keys), row_keys, x.value)).value};
  }
};

BiasGate add_bias_gate(nn::Model& model, nn::Unit& unit, const LayerShape& shape) {
  const std::string start = unit.name + ".attention.gru_rel_pos_";
  const int64_t head_size = shape.width / shape.heads;
  const auto random = [&](const std::string& name, const Shape& sizes) {
    return &model.add_parameter(unit, name, model.random(name, sizes, 1 / std::sqrt(head_size)));
  };
  unit.reads = {kBiasByOffset};
  return {.weight = random(start + "linear.weight", {kGates * kOutputsPerGate, head_size}),
          .bias = random(start + "linear.bias", {kGates * kOutputsPerGate}),
          .constant = &model.add_parameter(unit, start + "const",
                                           constant_weight({1, shape.heads, 1, 1}, 1))};
}

void add_waveform_layer(nn::Model& model, const WaveformLayers& config, int64_t index) {
  nn::Unit& unit = model.add_unit(fmt::format("encoder.encoder.layers.{}", index));
  const auto name = [&](const char* leaf) { return unit.name + "." + leaf; };
  const int64_t width = config.shape.width;
  const int64_t hidden = config.shape.hidden;
  unit.forward = WaveformLayer{
      .heads = config.shape.heads,
      .norm_first = config.norm_first,
      .attention_norm = add_layer_norm(model, unit, name("layer_norm"), width, config.eps),
      .qkv = &Linear::add(model, unit, {width},
                          {{name("attention.q_proj"), width, true},
                           {name("attention.k_proj"), width, true},
                           {name("attention.v_proj"), width, true}}),
      .out = &Linear::add(model, unit, {width}, {{name("attention.out_proj"), width, true}}),
      .mlp_norm = add_layer_norm(model, unit, name("final_layer_norm"), width, config.eps),
      .up = &Linear::add(model, unit, {width},
                         {{name("feed_forward.intermediate_dense"), hidden, true}}),
      .down =
          &Linear::add(model, unit, {hidden}, {{name("feed_forward.output_dense"), width, true}}),
      .gate = config.buckets > 0 ? std::optional(add_bias_gate(model, unit, config.shape))
                                 : std::nullopt,
  };
}

void add_outer_norm(nn::Model& model, const WaveformLayers& config) {
  nn::Unit& unit = model.add_unit("encoder.encoder.layer_norm");
  const nn::Norm norm = add_layer_norm(model, unit, unit.name, config.shape.width, config.eps);
  unit.forward = [norm](const Tensors& x, const nn::Batch&) { return Tensors{norm(x[0]).value}; };
}

}  // namespace

WaveformLayers::WaveformLayers(const JsonObject& config)
    : shape(LayerShape::read(config, {"num_hidden_layers", "hidden_size", "num_attention_heads",
                                      "intermediate_size"})),
      eps(config.get("layer_norm_eps", kLayerNormEps)),
      norm_first(config.get("do_stable_layer_norm", false)) {
  config.expect("hidden_act", "gelu");
  config.expect("adapter_attn_dim", nullptr);
  if (config.at("model_type") != "wavlm") return;
  buckets = config.size("num_buckets");
  farthest = config.size("max_bucket_distance");
  const int64_t exact = buckets / 2 / 2;
  if (exact == 0 || farthest <= exact)
    config.refuse("num_buckets", "a quarter of it must be from 1 to below max_bucket_distance");
}

void add_waveform_layers(nn::Model& model, const WaveformLayers& config) {
  if (!config.norm_first) add_outer_norm(model, config);
  if (config.buckets > 0) add_position_bias(model, config);
  for (int64_t index = 0; index < config.shape.layers; ++index)
    add_waveform_layer(model, config, index);
  if (config.norm_first) add_outer_norm(model, config);
}

}  // namespace shardvox::asr
