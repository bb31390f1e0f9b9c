#include "models/llm_asr/decoders/whisper_decoder.h"

#include "engine/nn/transfer.h"
#include "models/llm_asr/decoders/caches.h"
#include "models/llm_asr/decoders/token_tables.h"
#include "models/llm_asr/encoders/layers.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

constexpr const char* kStates = "the encoder's states";

struct CrossAttendingLayer {
  int64_t index;
  int64_t heads;
  nn::Norm self_norm;
  const Linear* self_qkv;
  const Linear* self_out;
  nn::Norm cross_norm;
  const Linear* cross_q;
  const Linear* cross_kv;
  const Linear* cross_out;
  nn::Norm mlp_norm;
  const Linear* up;
  const Linear* down;

  at::Tensor attend_to_text(const nn::Activation& x, const TextInput& text) const {
    const Tensors qkv = (*self_qkv)(x, text.row_keys).unflatten(1, {3, heads, -1}).unbind(1);
    return self_attention(index, qkv[0], qkv[1], qkv[2], text);
  }

  at::Tensor attend_to_audio(const nn::Activation& x, const at::Tensor& states,
                             const SpeechBatch& batch) const {
    const TextInput& text = batch.text;
    const at::Tensor q = (*cross_q)(x, text.row_keys).unflatten(1, {heads, -1});
    if (text.caches.read_audio) return text.caches.read_audio->attend(index, q);
    const Tensors kv =
        (*cross_kv)(states, batch.audio.row_keys).unflatten(1, {2, heads, -1}).unbind(1);
    keep_prompts(text.caches.fill_audio, index, kv[0], kv[1], batch.audio.packing);
    return nn::attention(q, kv[0], kv[1], text.packing, batch.audio.packing, /*causal=*/false);
  }

  Tensors operator()(const Tensors& input, const nn::Batch& any_batch) const {
    const SpeechBatch& batch = speech(any_batch);
    const at::Tensor& row_keys = batch.text.row_keys;
    const Tensors chain(input.begin(), input.end() - 1);
    const at::Tensor& states = input.back();
    nn::ResidualBlock self(nn::ResidualSum::from_chain(chain), self_norm, *self_out,
                           self_qkv->input_dropout(row_keys));
    const at::Tensor from_text = attend_to_text(self.normed(), batch.text);
    nn::ResidualBlock cross(self.end(from_text, row_keys), cross_norm, *cross_out,
                            cross_q->input_dropout(row_keys));
    const at::Tensor from_audio = attend_to_audio(cross.normed(), states, batch);
    nn::ResidualBlock mlp(cross.end(from_audio, row_keys), mlp_norm, *down,
                          up->input_dropout(row_keys));
    return mlp.end(nn::linear_gelu(*up, mlp.normed(), row_keys), row_keys).to_chain();
  }
};

void add_cross_attending_layer(nn::Model& model, const LayerShape& shape, int64_t index) {
  nn::Unit& unit = model.add_unit(fmt::format("decoder.layers.{}", index));
  const int64_t width = shape.width;
  const auto name = [&](const char* leaf) { return unit.name + "." + leaf; };
  const auto norm = [&](const char* leaf) {
    return add_layer_norm(model, unit, name(leaf), width);
  };
  const auto linear = [&](int64_t inputs, std::vector<Linear::Part> parts) {
    return &Linear::add(model, unit, {inputs}, std::move(parts));
  };
  const auto biased = [&](const char* leaf) { return Linear::Part{name(leaf), width, true}; };
  const auto unbiased = [&](const char* leaf) { return Linear::Part{name(leaf), width, false}; };
  unit.reads = {kStates};
  unit.forward = CrossAttendingLayer{
      .index = index,
      .heads = shape.heads,
      .self_norm = norm("self_attn_layer_norm"),
      .self_qkv = linear(width, {biased("self_attn.q_proj"), unbiased("self_attn.k_proj"),
                                 biased("self_attn.v_proj")}),
      .self_out = linear(width, {biased("self_attn.out_proj")}),
      .cross_norm = norm("encoder_attn_layer_norm"),
      .cross_q = linear(width, {biased("encoder_attn.q_proj")}),
      .cross_kv = linear(width, {unbiased("encoder_attn.k_proj"), biased("encoder_attn.v_proj")}),
      .cross_out = linear(width, {biased("encoder_attn.out_proj")}),
      .mlp_norm = norm("final_layer_norm"),
      .up = linear(width, {{name("fc1"), shape.hidden, true}}),
      .down = linear(shape.hidden, {biased("fc2")}),
  };
}

/// Names the encoder's output, and starts the chain anew with rows for the text's embeddings.
void add_text_start(nn::Model& model) {
  nn::Unit& unit = model.add_unit("the start of the text");
  unit.writes = {kStates};
  unit.forward = [](const Tensors& input, const nn::Batch& batch) {
    const at::Tensor& states = input[0];
    return Tensors{states.new_zeros({speech(batch).text.packing.rows, states.size(1)}), states};
  };
}

class WhisperDecoder final : public Decoder {
 public:
  explicit WhisperDecoder(const JsonObject& config)
      : shape_(LayerShape::read(
            config, {"decoder_layers", "d_model", "decoder_attention_heads", "decoder_ffn_dim"})),
        vocabulary_(config.size("vocab_size")),
        context_(config.size("max_target_positions")),
        tables_("decoder.embed_tokens.weight", vocabulary_, shape_.width,
                config.get("tie_word_embeddings", true)) {}

  void add_units(nn::Model& model, int64_t slice_elements) override {
    add_text_start(model);
    tables_.add_embedding(model, slice_elements);
    add_positions(model);
    for (int64_t index = 0; index < shape_.layers; ++index)
      add_cross_attending_layer(model, shape_, index);
    add_final_norm(model);
    tables_.add_loss(model);
  }

  int64_t rows_for_audio(int64_t /*tokens*/) const override { return 0; }
  std::optional<nn::KvCache> audio_cache(int64_t states) const override {
    return nn::KvCache(shape_.layers, states);
  }

  int64_t layers() const override { return shape_.layers; }
  int64_t width() const override { return shape_.width; }
  int64_t vocabulary() const override { return vocabulary_; }
  int64_t context() const override { return context_; }
  std::optional<int64_t> eos() const override { return std::nullopt; }

  Weights tidy(Weights weights) const override { return tables_.tidy(std::move(weights)); }
  void untie() override { tables_.untie(); }
  const TokenTables& tables() const override { return tables_; }
  void add_tied_head(Weights& weights) const override { tables_.add_tied_head(weights); }

  void set_positions(TextInput& text, const std::vector<int64_t>& positions,
                     at::Device device) const override {
    text.positions = nn::upload(at::tensor(positions), device);
  }

  double cost(int64_t rows, int64_t labels, int64_t states) const override {
    const int64_t width = shape_.width;
    const int64_t projections = 2 * width * width * (rows + states);  // Q and O, K and V
    const int64_t attention = 2 * rows * states * width;              // scores and values
    return shape_.cost(rows, rows) + static_cast<double>(shape_.layers * (projections + attention) +
                                                         labels * vocabulary_ * width);
  }

 private:
  void add_positions(nn::Model& model) const {
    constexpr double kInitialBound = 0.035;  // a deviation of 0.02
    nn::Unit& unit = model.add_unit("decoder.embed_positions");
    const std::string name = unit.name + ".weight";
    const nn::Parameter* table = &model.add_parameter(
        unit, name, model.random(name, {context_, shape_.width}, kInitialBound));
    unit.forward = [table](const Tensors& x, const nn::Batch& batch) {
      return Tensors{nn::add_rows(x[0], *table, speech(batch).text.positions)};
    };
  }

  void add_final_norm(nn::Model& model) const {
    nn::Unit& unit = model.add_unit("decoder.layer_norm");
    const nn::Norm norm = add_layer_norm(model, unit, unit.name, shape_.width);
    unit.forward = [norm](const Tensors& input, const nn::Batch& batch) {
      const at::Tensor x = nn::ResidualSum::from_chain(input).total();
      const at::Tensor& rows = speech(batch).text.scored_rows;
      return Tensors{norm(rows.defined() ? x.index_select(0, rows) : x).value};
    };
  }

  LayerShape shape_;
  int64_t vocabulary_;
  int64_t context_;
  TokenTables tables_;
};

}  // namespace

std::unique_ptr<Decoder> make_whisper_decoder(const JsonObject& config) {
  return std::make_unique<WhisperDecoder>(config);
}

}  // namespace shardvox::asr
