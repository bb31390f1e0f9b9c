// The text normalisers behind Whisper's published error rates. They give the same words as
// transformers' BasicTextNormalizer and EnglishTextNormalizer, but not the same spaces.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace shardvox::data {

/// British spellings, each with the American one.
using Spellings = std::map<std::string, std::string, std::less<>>;

std::string whisper_basic(std::string_view text);
std::string whisper_english(std::string_view text, const Spellings& spellings);

}  // namespace shardvox::data
