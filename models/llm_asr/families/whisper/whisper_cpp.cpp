#include "models/llm_asr/families/whisper/whisper_cpp.h"

#include "formats/ggml_files.h"
#include "models/llm_asr/export/ggml_tensors.h"
#include "models/llm_asr/features/log_mel.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {
namespace {

/// To the names in OpenAI's own checkpoints.
Renames openai_names() {
  return {{"encoder.layer_norm", "encoder.ln_post"},
          {"decoder.layer_norm", "decoder.ln"},
          {"embed_positions.weight", "positional_embedding"},
          {"embed_tokens", "token_embedding"},
          {".layers.", ".blocks."},
          {"self_attn", "attn"},
          {"encoder_attn", "cross_attn"},
          {"final_layer_norm", "mlp_ln"},
          {"_layer_norm", "_ln"},
          {"q_proj", "query"},
          {"k_proj", "key"},
          {"v_proj", "value"},
          {"out_proj", "out"},
          {"fc1", "mlp.0"},
          {"fc2", "mlp.2"}};
}

/// whisper.cpp names the special tokens itself.
std::vector<std::string> text_tokens(const formats::Tokenizer& tokenizer) {
  formats::Words tokens;
  const int64_t count = tokenizer.find("<|endoftext|>").value_or(tokenizer.size());
  for (int64_t id = 0; id < count; ++id) tokens.push_back(tokenizer.token(id));
  return formats::decode_bytes()(tokens, /*first=*/true);
}

void write_for_whisper_cpp(const JsonObject& config, const SpeechLlm& llm, const Weights& weights,
                           const ExportOptions& /*options*/, const fs::path& folder) {
  const std::string last = llm.tokenizer().token(config.size("vocab_size") - 1);
  if (!last.empty() && last != "<|30.00|>")
    throw InputError(
        "whisper.cpp cannot serve a Whisper with added tokens, such as {}; use --merge and another "
        "runtime",
        dump_json(last));
  constexpr int64_t kHiddenOverWidth = 4;
  const int64_t width = config.size("d_model");
  const bool is_usual = config.size("encoder_ffn_dim") == kHiddenOverWidth * width &&
                        config.size("decoder_ffn_dim") == kHiddenOverWidth * width &&
                        !weights.contains(TokenTables::kHead);
  if (!is_usual)
    throw InputError(
        "whisper.cpp takes only a Whisper with a tied output layer and feed-forward layers of four "
        "times its width; use --merge and another runtime");
  const int64_t bins = config.size("num_mel_bins");
  const at::Tensor filters = slaney_filters(bins).t().contiguous();
  const std::span values(filters.const_data_ptr<float>(), filters.numel());
  formats::write_whisper_cpp(
      folder / "ggml-model.bin",
      {.sizes = {.vocabulary = config.size("vocab_size"),
                 .audio_context = config.size("max_source_positions"),
                 .audio_width = width,
                 .audio_heads = config.size("encoder_attention_heads"),
                 .audio_layers = config.size("encoder_layers"),
                 .text_context = config.size("max_target_positions"),
                 .text_width = width,
                 .text_heads = config.size("decoder_attention_heads"),
                 .text_layers = config.size("decoder_layers"),
                 .mel_bins = bins},
       .mel_filters = memory_weight(filters.sizes().vec(), {values.begin(), values.end()}),
       .tokens = text_tokens(llm.tokenizer()),
       .tensors = ggml_tensors(weights, openai_names())});
}

std::string whisper_cli_command(const SpeechLlm& llm, const ExportOptions& options,
                                const fs::path& /*folder*/) {
  const std::string& language = llm.prompt().languages().fallback();
  const bool translates = llm.generation_settings().value("task", "") == "translate";
  return fmt::format("```sh\nwhisper-cli -m ggml-model.bin -l {}{} --beam-size {} audio.wav\n```\n",
                     language.empty() ? "auto" : language, translates ? " --translate" : "",
                     options.decode.beams);
}

}  // namespace

ExportFormat whisper_cpp(const JsonObject& config) {
  return merged_format(kWhisperCppFormat, std::bind_front(write_for_whisper_cpp, config),
                       whisper_cli_command);
}

}  // namespace shardvox::asr
