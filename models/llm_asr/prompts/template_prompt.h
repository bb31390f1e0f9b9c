// The prompt of a language model that gets audio as input tokens, in the middle of a template.
#pragma once

#include "models/llm_asr/families/family.h"

namespace shardvox::asr {

/// A family's default prompt. docs/models.md has the template's syntax.
struct PromptStyle {
  std::string text;
  std::string stop_token;        ///< empty for the decoder's EOS
  std::string other_stop_token;  ///< also ends decoding
  /// If set, an answer starts with "language NAME" and this token.
  std::string language_mark;
  std::map<std::string, std::string> languages;  ///< its names for them, by code or lower-case name
  std::string no_speech_text;  ///< what it writes for no speech, if that is anything
};

/// With that style, as far as model.prompt and model.stop_token do not replace it.
Family::PromptMaker template_prompt(PromptStyle style, const Decoder& decoder);

}  // namespace shardvox::asr
