// The ways in which people and corpora write a language.
#pragma once

#include <string>
#include <string_view>

namespace shardvox::data {

struct KnownLanguage {
  std::string_view code;     ///< of ISO 639-1, or of ISO 639-3 where that has none
  std::string_view name;     ///< in English
  std::string_view aliases;  ///< in lower case, with spaces between
};

/// The language with this English name or ISO code, or of this locale, such as "pt-BR" or
/// "cmn_hans_cn". Null if it is none of those that recognisers are commonly tuned for.
const KnownLanguage* find_language(std::string_view written);

}  // namespace shardvox::data
