// The code on a model card. Each script takes the export and a recording as its arguments, and
// prints what `shardvox transcribe` does.
#pragma once

#include "models/llm_asr/export/export.h"

namespace shardvox::asr {

/// How transformers runs a family's whole model.
struct TransformersUse {
  /// The start of its classes' names, as in WhisperProcessor and WhisperForConditionalGeneration.
  std::string classes;
  /// Lines that make `text` from `model`, `processor`, `audio` and `most_tokens`.
  std::function<std::string(const SpeechLlm&)> transcribe;
  Json front_end;  ///< what preprocessor_config.json must say, if the base has none
  bool has_chat_template = false;
};

/// For a language model whose processor expands one `audio_token` in the prompt's text.
std::string transcribe_from_prompt_text(const SpeechLlm& llm, const std::string& audio_token);

/// Lines that make `text` from `model`, `tokenizer`, `most_tokens` and `inputs`.
std::string generate_after_prompt(const SpeechLlm& llm);

/// A Python string that cannot end the card's block of code.
std::string python_literal(const std::string& text);

/// Markdown for a script. `lines` make `text` from `folder`, `audio` and `most_tokens`.
std::string python_script(const std::string& lines, const ExportOptions& options);

/// Markdown for an export of `model.pretrained` in transformers' layout, whole or as an adapter.
std::string transformers_usage(const SpeechLlm& llm, const ExportOptions& options,
                               const fs::path& folder);

}  // namespace shardvox::asr
