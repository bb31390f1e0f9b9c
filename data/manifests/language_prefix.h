// A convention of manifests in any format, whatever model they are for: a transcript may start with
// its language, as in "language English<asr_text>open the gate".
#pragma once

#include "data/manifests/utterance.h"

namespace shardvox::data {

/// Moves the language from the start of the utterance's text, if it is there, to its `language`.
void take_language_prefix(Utterance& utterance);

/// The utterance's text, with the prefix that take_language_prefix() removed.
std::string text_with_language_prefix(const Utterance& utterance);

}  // namespace shardvox::data
