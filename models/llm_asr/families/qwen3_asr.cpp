#include "engine/base/ascii.h"
#include "models/llm_asr/encoders/qwen3_audio.h"
#include "models/llm_asr/families/family.h"

namespace shardvox::asr {
namespace {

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
Naming thinker_naming() {
  return {{{"thinker.audio_tower.proj1.", {"projector.linear_1."}},
           {"thinker.audio_tower.proj2.", {"projector.linear_2."}},
           {"thinker.audio_tower.", {"encoder."}},
           {"thinker.", {"decoder."}}}};
}

}  // namespace

Family open_qwen3_asr(const hub::Repository& files, const Architecture& /*architecture*/) {
  const JsonObject whole = files.json("config.json");
  const JsonObject config = whole.has("thinker_config") ? whole.object("thinker_config") : whole;
  const Weights stored = files.weights();
  const bool thinker =
      stored.empty() ? whole.has("thinker_config") : stored.begin()->first.starts_with("thinker.");
  const auto add_tower = [audio = config.object("audio_config"), front_end = read_front_end(files)](
                             nn::Model& model, int64_t width) {
    audio.expect("output_dim", width);
    return add_qwen3_tower(model, audio, front_end);
  };
  return {.bases = {{"model.pretrained", files, stored,
                     thinker ? thinker_naming() : transformers_naming()}},
          .decoder = read_text_config(config),
          .add_tower = add_tower,
          .prompt = {"<|im_start|>system\n{system}{prompt}{hotwords?{prompt? "
                     "}%s}<|im_end|>\n<|im_start|>user\n"
                     "<|audio_start|>{audio}<|audio_end|><|im_end|>\n<|im_start|>assistant\n",
                     "<|im_end|>", "<|endoftext|>", "<asr_text>", languages()}};
}

}  // namespace shardvox::asr
