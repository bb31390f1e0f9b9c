#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/layers.h"
#include "models/llm_asr/encoders/qwen3_audio.h"
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/export/llama_cpp.h"
#include "models/llm_asr/families/family.h"
#include "models/llm_asr/projectors/mlp.h"
#include "models/llm_asr/prompts/template_prompt.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {
namespace {

// llama.cpp uses the positions of one chunk, or in older versions those of 30 s.
constexpr int64_t kPositionsForLlamaCpp = 1500;

std::string qwen_asr_usage(const SpeechLlm& llm, const ExportOptions& /*options*/,
                           const fs::path& /*folder*/) {
  const std::string& language = llm.prompt().languages().fallback();
  return fmt::format(R"(This folder has the layout of Qwen's package, `qwen-asr`.

```python
import sys

from qwen_asr import Qwen3ASRModel

folder, file = sys.argv[1:]
print(Qwen3ASRModel.from_pretrained(folder).transcribe(audio=file, language={})[0].text)
```
)",
                     language.empty() ? "None" : python_literal(language));
}

std::string qwen3_asr_in_transformers(const SpeechLlm& llm) {
  return transcribe_from_prompt_text(llm, "<|audio_pad|>") +
         "text = text.split(\"<asr_text>\", 1)[-1]\n";
}

/// The layout of Qwen's own package.
StoredFormat thinker_layout() {
  return {.library = "qwen-asr",
          .naming = {{{"thinker.audio_tower.proj1.", {"projector.linear_1."}},
                      {"thinker.audio_tower.proj2.", {"projector.linear_2."}},
                      {"thinker.audio_tower.", {"encoder."}},
                      {"thinker.", {"decoder."}}}},
          .own_usage = qwen_asr_usage};
}

/// Hotwords follow the prompt, after a space if there are both.
PromptStyle qwen3_prompt() {
  return {
      .text =
          "<|im_start|>system\n{system}{prompt}{hotwords?{prompt? }%s}<|im_end|>\n"
          "<|im_start|>user\n<|audio_start|>{audio}<|audio_end|><|im_end|>\n"
          "<|im_start|>assistant\n",
      .stop_token = "<|im_end|>",
      .other_stop_token = "<|endoftext|>",
      .language_mark = "<asr_text>",
      .word_for = [](const data::KnownLanguage& language) { return std::string(language.name); },
      .takes_only_context = true};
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
  family.in_transformers = {"Qwen3ASR",
                            qwen3_asr_in_transformers,
                            {{"feature_extractor_type", "Qwen3ASRFeatureExtractor"}},
                            /*has_chat_template=*/true};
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
