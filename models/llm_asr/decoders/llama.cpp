#include "models/llm_asr/decoders/llama.h"

#include "engine/base/log.h"
#include "engine/nn/norm.h"
#include "engine/nn/ops.h"
#include "engine/nn/rotary.h"
#include "engine/nn/transfer.h"
#include "models/llm_asr/decoders/caches.h"
#include "models/llm_asr/decoders/llama_config.h"
#include "models/llm_asr/decoders/token_tables.h"
#include "models/llm_asr/families/family.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

struct DecoderLayer {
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
    return self_attention(index, parts[0], parts[1], parts[2], text);
  }

  Tensors operator()(const Tensors& input, const nn::Batch& batch) const {
    const TextInput& text = speech(batch).text;
    at::Tensor row_keys = text.row_keys;
    nn::ResidualBlock attention(nn::ResidualSum::from_chain(input), attention_norm, *out,
                                qkv->input_dropout(row_keys));
    at::Tensor attended = attend(attention.normed(), text);
    // Past the last layer's attention, no other row can affect the result.
    if (is_last && text.scored_rows.defined()) {
      attention.keep_rows(text.scored_rows);
      attended = attended.index_select(0, text.scored_rows);
      if (row_keys.defined()) row_keys = row_keys.index_select(0, text.scored_rows);
    }
    nn::ResidualBlock mlp(attention.end(attended, row_keys), mlp_norm, *down,
                          gate_up->input_dropout(row_keys));
    const nn::Activation hidden =
        nn::swiglu((*gate_up)(mlp.normed(), row_keys), down->input_dropout(row_keys));
    return mlp.end(hidden, row_keys).to_chain();
  }
};

void add_layer(nn::Model& model, const LlamaConfig& config, int64_t index) {
  nn::Unit& unit = model.add_unit(fmt::format("decoder.model.layers.{}", index));
  const auto name = [&](const char* leaf) { return unit.name + "." + leaf; };
  const auto norm = [&](const char* leaf, int64_t width) {
    return &model.add_parameter(unit, name(leaf) + ".weight", constant_weight({width}, 1));
  };
  const auto rms_norm = [&](const char* leaf) {
    return nn::Norm{nn::Norm::Kind::rms, norm(leaf, config.width), nullptr, config.norm_eps};
  };
  const auto linear = [&](int64_t inputs, std::vector<Linear::Part> parts) {
    return &Linear::add(model, unit, {inputs}, std::move(parts));
  };
  const int64_t queries = config.heads * config.head_size;
  const int64_t keys = config.kv_heads * config.head_size;
  unit.forward = DecoderLayer{
      .index = index,
      .is_last = index + 1 == config.layers,
      .attention_norm = rms_norm("input_layernorm"),
      .qkv = linear(config.width, {{name("self_attn.q_proj"), queries, config.qkv_bias},
                                   {name("self_attn.k_proj"), keys, config.qkv_bias},
                                   {name("self_attn.v_proj"), keys, config.qkv_bias}}),
      .heads = {.heads = config.heads,
                .kv_heads = config.kv_heads,
                .head_size = config.head_size,
                .q_norm = config.head_norms ? norm("self_attn.q_norm", config.head_size) : nullptr,
                .k_norm = config.head_norms ? norm("self_attn.k_norm", config.head_size) : nullptr,
                .norm_eps = config.norm_eps},
      .out = linear(queries, {{name("self_attn.o_proj"), config.width, config.out_bias}}),
      .mlp_norm = rms_norm("post_attention_layernorm"),
      .gate_up = linear(config.width, {{name("mlp.gate_proj"), config.hidden, config.mlp_bias},
                                       {name("mlp.up_proj"), config.hidden, config.mlp_bias}}),
      .down = linear(config.hidden, {{name("mlp.down_proj"), config.width, config.mlp_bias}}),
  };
}

/// Rows of zeros for the text's embeddings, with the audio tokens in their places.
Tensors splice(const Tensors& input, const nn::Batch& batch) {
  const TextInput& text = speech(batch).text;
  const at::Tensor& audio = input[0];
  return {
      audio.new_zeros({text.packing.rows, audio.size(1)}).index_copy_(0, text.audio_rows, audio)};
}

class LlamaDecoder final : public Decoder {
 public:
  explicit LlamaDecoder(const JsonObject& config)
      : config_(config),
        tables_("decoder.model.embed_tokens.weight", config_.vocabulary, config_.width,
                config_.tied) {}

  void add_units(nn::Model& model, int64_t slice_elements) override {
    model.add_unit("the splice").forward = splice;
    tables_.add_embedding(model, slice_elements);

    for (int64_t index = 0; index < config_.layers; ++index) add_layer(model, config_, index);
    nn::Unit& unit = model.add_unit("decoder.model.norm");
    const nn::Parameter* weight =
        &model.add_parameter(unit, unit.name + ".weight", constant_weight({config_.width}, 1));
    unit.forward = [weight, eps = config_.norm_eps](const Tensors& x, const nn::Batch&) {
      return Tensors{nn::rms_norm(nn::ResidualSum::from_chain(x).total(), *weight, eps).y.value};
    };

    tables_.add_loss(model);
  }

  int64_t layers() const override { return config_.layers; }
  int64_t width() const override { return config_.width; }
  int64_t vocabulary() const override { return config_.vocabulary; }
  int64_t context() const override { return config_.context; }
  std::optional<int64_t> eos() const override { return config_.eos; }

  Weights tidy(Weights weights) const override {
    // Older files store RoPE's frequencies.
    const auto is_rope = [](const auto& entry) {
      return entry.first.ends_with("rotary_emb.inv_freq");
    };
    if (const auto first = std::ranges::find_if(weights, is_rope); first != weights.end())
      log::info("{}: rotary_emb.inv_freq is not read, since it follows from the config",
                first->second.origin);
    std::erase_if(weights, is_rope);
    return tables_.tidy(std::move(weights));
  }

  void untie() override { tables_.untie(); }
  const TokenTables& tables() const override { return tables_; }
  void add_tied_head(Weights& weights) const override { tables_.add_tied_head(weights); }

  void set_positions(TextInput& text, const std::vector<int64_t>& positions,
                     at::Device device) const override {
    const at::Tensor angles =
        at::outer(at::tensor(positions).to(at::kFloat), config_.rope_frequencies);
    text.cos = nn::upload(angles.cos(), device);
    text.sin = nn::upload(angles.sin(), device);
  }

  double cost(int64_t rows, int64_t labels, int64_t /*states*/) const override {
    const int64_t q_width = config_.heads * config_.head_size;
    const int64_t kv_width = config_.kv_heads * config_.head_size;
    const int64_t projections = config_.width * 2 * (q_width + kv_width);  // Q and O, K and V
    const int64_t mlp = config_.width * 3 * config_.hidden;                // gate, up and down
    const int64_t attention = 2 * rows * q_width;                          // scores and values
    return static_cast<double>(rows * config_.layers) *
               static_cast<double>(projections + mlp + attention) +
           static_cast<double>(labels * config_.vocabulary * config_.width);
  }

 private:
  LlamaConfig config_;
  TokenTables tables_;
};

}  // namespace

std::unique_ptr<Decoder> make_llama_decoder(const JsonObject& config) {
  if (config.get("attention_dropout", 0.0) != 0) log_unapplied(config, {"attention_dropout"});
  return std::make_unique<LlamaDecoder>(config);
}

}  // namespace shardvox::asr
