// The prompt of a language model that gets audio as input tokens, in the middle of a template.
#pragma once

#include "data/text/languages.h"
#include "models/llm_asr/prompts/prompt.h"

namespace shardvox::asr {

/// A family's default prompt. docs/models.md has the template's syntax.
struct PromptStyle {
  std::string text;
  std::string stop_token;        ///< empty for the decoder's EOS
  std::string other_stop_token;  ///< also ends decoding
  /// If set, an answer starts with "language NAME" and this token.
  std::string language_mark;
  /// The model's own word for a language; empty if it has none. Without this function, it is told a
  /// language as that was written.
  std::function<std::string(const data::KnownLanguage&)> word_for;
  /// Whether `text` has the prompt as context for the speech, so that it takes no instruction.
  bool takes_only_context = false;
  std::string no_speech_text;  ///< what the model writes for no speech, if that is anything
};

/// A prompt in `style`, as far as model.prompt and model.stop_token do not replace it. `eos` is
/// Decoder::eos().
PromptMaker template_prompt(PromptStyle style, std::optional<int64_t> eos);

}  // namespace shardvox::asr
