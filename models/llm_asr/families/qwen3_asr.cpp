#include "engine/base/text/unicode.h"
#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/layers.h"
#include "models/llm_asr/encoders/qwen3_audio.h"
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/export/llama_cpp.h"
#include "models/llm_asr/families/family.h"
#include "models/llm_asr/projectors/mlp.h"
#include "models/llm_asr/prompts/template_prompt.h"

namespace shardvox::asr {
namespace {

// llama.cpp uses the positions of one chunk, or in older versions those of 30 s.
constexpr int64_t kPositionsForLlamaCpp = 1500;

std::map<std::string, std::string> languages() {
  const std::map<std::string, std::string> by_code{
      {"ar", "Arabic"},     {"cs", "Czech"},      {"da", "Danish"},   {"de", "German"},
      {"el", "Greek"},      {"en", "English"},    {"es", "Spanish"},  {"fa", "Persian"},
      {"fi", "Finnish"},    {"fil", "Filipino"},  {"fr", "French"},   {"hi", "Hindi"},
      {"hu", "Hungarian"},  {"id", "Indonesian"}, {"it", "Italian"},  {"ja", "Japanese"},
      {"ko", "Korean"},     {"mk", "Macedonian"}, {"ms", "Malay"},    {"nl", "Dutch"},
      {"pl", "Polish"},     {"pt", "Portuguese"}, {"ro", "Romanian"}, {"ru", "Russian"},
      {"sv", "Swedish"},    {"th", "Thai"},       {"tr", "Turkish"},  {"vi", "Vietnamese"},
      {"yue", "Cantonese"}, {"zh", "Chinese"}};
  std::map<std::string, std::string> names = by_code;
  for (const auto& [code, name] : by_code) names[lower_case(name)] = name;
  return names;
}

/// The layout of Qwen's own package.
StoredFormat thinker_layout() {
  return {.library = "qwen-asr",
          .naming = {{{"thinker.audio_tower.proj1.", {"projector.linear_1."}},
                      {"thinker.audio_tower.proj2.", {"projector.linear_2."}},
                      {"thinker.audio_tower.", {"encoder."}},
                      {"thinker.", {"decoder."}}}}};
}

/// Hotwords follow the prompt, after a space if there are both.
PromptStyle qwen3_prompt() {
  return {.text =
              "<|im_start|>system\n{system}{prompt}{hotwords?{prompt? }%s}<|im_end|>\n"
              "<|im_start|>user\n<|audio_start|>{audio}<|audio_end|><|im_end|>\n"
              "<|im_start|>assistant\n",
          .stop_token = "<|im_end|>",
          .other_stop_token = "<|endoftext|>",
          .language_mark = "<asr_text>",
          .languages = languages()};
}

Family open_qwen3_asr(const hub::Repository& files, const Architecture& /*architecture*/) {
  const JsonObject whole = files.json("config.json");
  const JsonObject config = whole.has("thinker_config") ? whole.object("thinker_config") : whole;
  const JsonObject audio = config.object("audio_config");

  Family family;
  family.decoder = make_llama_decoder(read_qwen3_text_config(config));
  audio.expect("output_dim", family.decoder->width());
  family.encoder = make_qwen3_encoder(audio, read_front_end(files));
  log_unapplied(audio, whisper_regularisers(audio));  // its layers are Whisper's
  family.projector =
      make_mlp_projector(*family.encoder, family.encoder->width(), audio.size("output_dim"));

  const Weights stored = files.weights();
  const bool is_thinker =
      stored.empty() ? whole.has("thinker_config") : stored.begin()->first.starts_with("thinker.");
  family.bases.push_back(
      whole_base(files, stored, is_thinker ? thinker_layout() : transformers_layout()));
  family.layouts = {thinker_layout(), transformers_layout()};
  family.prompt = template_prompt(qwen3_prompt(), family.decoder->eos());
  family.exports.push_back(
      llama_cpp({.projector_type = "qwen3a",
                 .audio_config = audio,
                 .text_config = read_qwen3_text_config(config),
                 .before_audio = "<|audio_start|>",
                 .after_audio = "<|audio_end|>",
                 .positions = sinusoids(kPositionsForLlamaCpp, family.encoder->width())}));
  return family;
}

}  // namespace

FamilyEntry qwen3_asr_family() {
  return {.name = "Qwen3-ASR",
          .model_type = "qwen3_asr",
          .open = open_qwen3_asr,
          .export_formats = {{kGgufFormat}}};
}

}  // namespace shardvox::asr
