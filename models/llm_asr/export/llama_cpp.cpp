#include "models/llm_asr/export/llama_cpp.h"

#include "formats/ggml_files.h"
#include "models/llm_asr/decoders/llama_config.h"
#include "models/llm_asr/export/ggml_tensors.h"
#include "models/llm_asr/export/gguf_tokenizer.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {
namespace {

Renames decoder_names() {
  return {{"decoder.model.embed_tokens", "token_embd"},
          {"decoder.model.norm", "output_norm"},
          {"decoder.lm_head", "output"},
          {"decoder.model.layers.", "blk."},
          {"input_layernorm", "attn_norm"},
          {"post_attention_layernorm", "ffn_norm"},
          {"self_attn.o_proj", "attn_output"},
          {"self_attn.", "attn_"},
          {"mlp.", "ffn_"},
          {"_proj", ""}};
}

Renames audio_names() {
  return {{"projector.linear_", "mm.a.mlp."},
          {"encoder.conv1.", "a.conv1d.1."},
          {"encoder.conv2.", "a.conv1d.2."},
          {"encoder.conv2d", "a.conv2d."},
          {"encoder.conv_out", "a.conv_out"},
          {"encoder.embed_positions", "a.position_embd"},
          {"encoder.layer_norm", "a.post_ln"},
          {"encoder.ln_post", "a.post_ln"},
          {"encoder.layers.", "a.blk."},
          {"self_attn_layer_norm", "ln1"},
          {"final_layer_norm", "ln2"},
          {"self_attn.", "attn_"},
          {"_proj", ""},
          {"fc1", "ffn_up"},
          {"fc2", "ffn_down"}};
}

/// RoPE turns the two halves of a head against each other. For a Llama, llama.cpp turns neighbours,
/// so the halves' rows are interleaved.
Weight interleave_halves(const Weight& matrix, int64_t head_size) {
  std::vector<Weight> rows;
  const int64_t half = head_size / 2;
  for (int64_t head = 0; head < matrix.shape[0]; head += head_size) {
    for (int64_t row = head; row < head + half; ++row) {
      rows.push_back(slice_rows(matrix, row, 1));
      rows.push_back(slice_rows(matrix, row + half, 1));
    }
  }
  Weight joined = join_rows(std::move(rows));
  joined.type = matrix.type;
  return joined;
}

/// By how much llama.cpp divides each of RoPE's plain frequencies; none if all stay.
std::optional<Weight> rope_divisors(const LlamaConfig& config) {
  const at::Tensor divisors =
      plain_rope_frequencies(config.rope_theta, config.head_size) / config.rope_frequencies;
  if (divisors.eq(1).all().item<bool>()) return std::nullopt;
  const std::span values(divisors.const_data_ptr<float>(), divisors.numel());
  return memory_weight({divisors.numel()}, {values.begin(), values.end()});
}

Weights decoder_tensors(const LlamaConfig& config, const Weights& own) {
  Weights tensors = ggml_tensors(own, decoder_names());
  const bool is_llama = config.model_type == "llama";
  for (auto& [name, weight] : tensors) {
    const bool is_turned =
        name.find(".attn_q.") != std::string::npos || name.find(".attn_k.") != std::string::npos;
    if (is_llama && is_turned) weight = interleave_halves(weight, config.head_size);
  }
  if (const std::optional<Weight> divisors = rope_divisors(config)) {
    if (!is_llama) throw InputError("llama.cpp has Llama 3's RoPE only for a Llama");
    tensors["rope_freqs.weight"] = *divisors;
  }
  return tensors;
}

Json decoder_metadata(const LlamaConfig& config) {
  const Json sizes{{"vocab_size", config.vocabulary},
                   {"context_length", config.context},
                   {"embedding_length", config.width},
                   {"feed_forward_length", config.hidden},
                   {"block_count", config.layers},
                   {"attention.head_count", config.heads},
                   {"attention.head_count_kv", config.kv_heads},
                   {"attention.key_length", config.head_size},
                   {"attention.value_length", config.head_size},
                   {"attention.layer_norm_rms_epsilon", config.norm_eps},
                   {"rope.dimension_count", config.head_size},
                   {"rope.freq_base", config.rope_theta}};
  Json metadata{{"general.architecture", config.model_type}};
  for (const auto& item : sizes.items())
    metadata[config.model_type + "." + item.key()] = item.value();
  return metadata;
}

Json audio_metadata(const LlamaCppModel& model, int64_t outputs) {
  constexpr double kLayerNormEps = 1e-5;
  const JsonObject& config = model.audio_config;
  Json metadata{{"general.architecture", "clip"},
                {"general.type", "mmproj"},
                {"clip.has_audio_encoder", true},
                {"clip.projector_type", model.projector_type},
                {"clip.audio.num_mel_bins", config.size("num_mel_bins")},
                {"clip.audio.embedding_length", config.size("d_model")},
                {"clip.audio.feed_forward_length", config.size("encoder_ffn_dim")},
                {"clip.audio.block_count", config.size("encoder_layers")},
                {"clip.audio.attention.head_count", config.size("encoder_attention_heads")},
                {"clip.audio.attention.layer_norm_epsilon", kLayerNormEps},
                {"clip.audio.projection_dim", outputs}};
  if (model.stack) metadata["clip.audio.projector.stack_factor"] = *model.stack;
  return metadata;
}

/// The model's prompt around the last message, which should be the audio alone.
std::string chat_template(const LlamaCppModel& model, const SpeechLlm& llm) {
  const formats::Tokenizer& tokenizer = llm.tokenizer();
  const Turn turn = llm.prompt().for_decoding({});
  const auto encode = [&](const std::string& text) {
    return tokenizer.encode(text, formats::Tokenizer::Specials::recognised);
  };
  const formats::TokenIds opening = encode(model.before_audio);
  const formats::TokenIds closing = encode(model.after_audio);
  const std::span before(turn.before);
  const std::span after(turn.after);
  if (before.size() < opening.size() || after.size() < closing.size() ||
      !std::ranges::equal(before.last(opening.size()), opening) ||
      !std::ranges::equal(after.first(closing.size()), closing))
    throw InputError(
        "llama.cpp puts the audio in {}{{audio}}{}, so the model must be trained with that in "
        "model.prompt, at the start of a line",
        model.before_audio, model.after_audio);
  const auto literal = [&](std::span<const int64_t> ids) {
    return dump_json(tokenizer.raw_text_of(ids));
  };
  // The message holds a marker for the audio. The server's endpoint for transcriptions adds an
  // instruction of its own, which the model has never seen, so only the marker is kept.
  constexpr std::string_view kMarker =
      "'<__media' + messages[-1]['content'].split('<__media')[-1].split('>')[0] + '>'";
  return fmt::format("{{{{ {} }}}}{{{{ {} }}}}{{{{ {} }}}}",
                     literal(before.first(before.size() - opening.size())), kMarker,
                     literal(after.subspan(closing.size())));
}

void write_for_llama_cpp(const LlamaCppModel& model, const SpeechLlm& llm, const Weights& weights,
                         const ExportOptions& /*options*/, const fs::path& folder) {
  Weights text;
  Weights audio;
  for (const auto& [name, weight] : weights)
    (name.starts_with("decoder.") ? text : audio)[name] = weight;
  if (model.positions) audio["encoder.embed_positions.weight"] = *model.positions;

  const LlamaConfig config(model.text_config);
  Json metadata = decoder_metadata(config);
  metadata.update(gguf_tokenizer(llm));
  metadata["tokenizer.chat_template"] = chat_template(model, llm);
  formats::write_gguf(folder / "model.gguf", metadata, decoder_tensors(config, text));
  formats::write_gguf(folder / "mmproj.gguf", audio_metadata(model, config.width),
                      ggml_tensors(audio, audio_names()));
}

/// Not llama-mtmd-cli, which may exit before it has printed the last words.
std::string llama_server_commands(const SpeechLlm& /*llm*/, const ExportOptions& /*options*/,
                                  const fs::path& /*folder*/) {
  return "```sh\nllama-server -m model.gguf --mmproj mmproj.gguf --jinja --temp 0\n```\n\n"
         "Then, in another terminal:\n\n"
         "```sh\ncurl -F file=@audio.wav http://127.0.0.1:8080/v1/audio/transcriptions\n```\n";
}

}  // namespace

ExportFormat llama_cpp(const LlamaCppModel& model) {
  return merged_format(kGgufFormat, std::bind_front(write_for_llama_cpp, model),
                       llama_server_commands);
}

}  // namespace shardvox::asr
