#pragma once

#include <string>

namespace shardvox::asr {

/// The code in Whisper's token for a language, from its English name, its ISO code or a locale such
/// as "pt-BR". It does not check that Whisper has that language.
std::string whisper_language_code(std::string_view language);

}  // namespace shardvox::asr
