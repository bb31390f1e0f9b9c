#include "models/llm_asr/decoders/llama.h"

#include "engine/nn/ops.h"
#include "engine/nn/transfer.h"
#include "lora/spec.h"
#include "models/llm_asr/decoders/kv_cache.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

constexpr const char* kHead = "decoder.lm_head.weight";
constexpr const char* kEmbedding = "decoder.model.embed_tokens.weight";

struct Layer {
  int64_t index;
  bool is_last;
  nn::Norm attention_norm;
  const Linear* qkv;
  nn::QkvHeads heads;
  const Linear* out;
  nn::Norm mlp_norm;
  const Linear* gate_up;
  const Linear* down;

  at::Tensor attend(const nn::Activation& x, const TextInput& text) const {
    const Tensors parts = heads((*qkv)(x, text.row_keys), text.cos, text.sin);
    return text.cache != nullptr
               ? text.cache->attend(index, parts[0], parts[1], parts[2], text.packing)
               : nn::attention(parts[0], parts[1], parts[2], text.packing, /*causal=*/true);
  }

  Tensors operator()(const Tensors& input, const nn::Batch& batch) const {
    const TextInput& text = speech(batch).text;
    at::Tensor keys = text.row_keys;
    nn::ResidualBlock attention(input[0], attention_norm, *out);
    at::Tensor attended = attend(attention.normed(), text);
    // Past the last layer's attention, no other row can affect the result.
    if (is_last && text.scored_rows.defined()) {
      attention.keep_rows(text.scored_rows);
      attended = attended.index_select(0, text.scored_rows);
      if (keys.defined()) keys = keys.index_select(0, text.scored_rows);
    }
    nn::ResidualBlock mlp(attention.finish(attended, keys), mlp_norm, *down);
    return {mlp.finish(nn::swiglu((*gate_up)(mlp.normed(), keys)), keys)};
  }
};

}  // namespace

Decoder::Decoder(nn::Model& model, DecoderConfig config, int64_t slice_elements)
    : model_(model),
      config_(std::move(config)),
      embedding_(model, kEmbedding, config_.vocabulary, config_.width, slice_elements),
      head_(config_.tied
                ? embedding_
                : nn::Vocabulary(model, kHead, config_.vocabulary, config_.width, slice_elements)) {
  model.add_unit("the splice").forward = [](const Tensors& audio, const nn::Batch& batch) {
    const TextInput& text = speech(batch).text;
    return Tensors{audio[0]
                       .new_zeros({text.packing.rows, audio[0].size(1)})
                       .index_copy_(0, text.audio_rows, audio[0])};
  };
  embedding_.add_embedding(
      model, [](const nn::Batch& batch) -> const nn::Tokens& { return speech(batch).text.tokens; });

  first_layer_unit_ = model.units().size();
  for (int64_t index = 0; index < config_.layers; ++index) add_layer(model, index);
  nn::Unit& unit = model.add_unit("decoder.model.norm");
  final_norm_ =
      &model.add_parameter(unit, unit.name + ".weight", constant_weight({config_.width}, 1));
  unit.forward = [this](const Tensors& x, const nn::Batch&) {
    return Tensors{nn::rms_norm(x[0], *final_norm_, config_.norm_eps).y.value};
  };
  hidden_units_ = model.units().size();

  head_.add_loss(model, [](const nn::Batch& batch) -> const at::Tensor& {
    return speech(batch).text.targets;
  });
}

void Decoder::add_layer(nn::Model& model, int64_t index) const {
  nn::Unit& unit = model.add_unit(fmt::format("decoder.model.layers.{}", index));
  const DecoderConfig& c = config_;
  const auto name = [&](const char* leaf) { return unit.name + "." + leaf; };
  const auto norm = [&](const char* leaf, int64_t width) {
    return &model.add_parameter(unit, name(leaf) + ".weight", constant_weight({width}, 1));
  };
  const auto rms_norm = [&](const char* leaf) {
    return nn::Norm{nn::Norm::Kind::rms, norm(leaf, c.width), nullptr, c.norm_eps};
  };
  const auto linear = [&](int64_t inputs, std::vector<Linear::Part> parts) {
    return &Linear::add(model, unit, {inputs}, std::move(parts));
  };
  const int64_t queries = c.heads * c.head_size;
  const int64_t keys = c.kv_heads * c.head_size;
  unit.forward = Layer{
      .index = index,
      .is_last = index + 1 == c.layers,
      .attention_norm = rms_norm("input_layernorm"),
      .qkv = linear(c.width, {{name("self_attn.q_proj"), queries, c.qkv_bias},
                              {name("self_attn.k_proj"), keys, c.qkv_bias},
                              {name("self_attn.v_proj"), keys, c.qkv_bias}}),
      .heads = {.heads = c.heads,
                .kv_heads = c.kv_heads,
                .head_size = c.head_size,
                .q_norm = c.head_norms ? norm("self_attn.q_norm", c.head_size) : nullptr,
                .k_norm = c.head_norms ? norm("self_attn.k_norm", c.head_size) : nullptr,
                .norm_eps = c.norm_eps},
      .out = linear(queries, {{name("self_attn.o_proj"), c.width, c.out_bias}}),
      .mlp_norm = rms_norm("post_attention_layernorm"),
      .gate_up = linear(c.width, {{name("mlp.gate_proj"), c.hidden, c.mlp_bias},
                                  {name("mlp.up_proj"), c.hidden, c.mlp_bias}}),
      .down = linear(c.hidden, {{name("mlp.down_proj"), c.width, c.mlp_bias}}),
  };
}

void Decoder::add_tied_head(Weights& weights) const {
  if (config_.tied && weights.contains(kEmbedding)) weights[kHead] = weights.at(kEmbedding);
}

Weights Decoder::tidy(Weights weights) const {
  std::erase_if(weights,
                [](const auto& entry) { return entry.first.ends_with("rotary_emb.inv_freq"); });
  // A tied checkpoint may hold the table under either name, or both.
  if (auto head = config_.tied ? weights.extract(kHead) : Weights::node_type())
    weights.emplace(kEmbedding, head.mapped());
  return weights;
}

double Decoder::cost(int64_t rows, int64_t labels) const {
  const DecoderConfig& c = config_;
  const int64_t per_row = c.width * (2 * (c.heads + c.kv_heads) * c.head_size + 3 * c.hidden) +
                          2 * rows * c.heads * c.head_size;
  return static_cast<double>(rows * c.layers) * static_cast<double>(per_row) +
         static_cast<double>(labels * c.vocabulary * c.width);
}

UnitMemory Decoder::memory(const nn::Unit& unit, int64_t rows, int64_t labels) const {
  const DecoderConfig& c = config_;
  if (unit.name.starts_with("the output layer"))
    return {0, 0, labels * (unit.uses.front().parameter->shape[0] + 4 * c.width)};
  if (!unit.name.starts_with("decoder.model.layers")) return {0, 0, 2 * rows * c.width};
  const int64_t heads = (c.heads + c.kv_heads) * c.head_size;
  int64_t per_row = 2 * (c.width + heads + c.hidden) + (c.head_norms ? heads : 0);
  for (const nn::Unit::Use& use : unit.uses)
    per_row += use.parameter->name.ends_with(lora::kDown) ? use.parameter->shape[0] : 0;
  return {rows * c.width, rows * per_row, rows * (2 * c.hidden + 4 * c.width)};
}

void Decoder::set_positions(TextInput& text, const std::vector<int64_t>& positions,
                            at::Device device) const {
  const at::Tensor angles =
      at::outer(at::tensor(positions).to(at::kFloat), config_.rope_frequencies);
  text.cos = nn::upload(angles.cos(), device);
  text.sin = nn::upload(angles.sin(), device);
}

at::Tensor Decoder::run_text(const SpeechBatch& batch) const {
  Tensors x{final_norm_->value.new_empty({batch.text.cos.size(0), config_.width})};
  embedding_.embed(x[0], batch.text.tokens);
  for (std::size_t unit = first_layer_unit_; unit < hidden_units_; ++unit)
    x = model_.units()[unit].forward(std::move(x), batch);
  return x[0];
}

}  // namespace shardvox::asr
