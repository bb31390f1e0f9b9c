// What corpora put into transcripts that nobody said.
#pragma once

#include "data/manifests/parse_report.h"
#include "data/manifests/utterance.h"

namespace shardvox::data {

/// Takes Whisper's tokens and bracketed times out of the text, and makes GigaSpeech's names for
/// punctuation into the marks. If the text only marks a stretch that is not to be used, it sets
/// Utterance::is_excluded.
void remove_markup(Utterance& utterance, ParseReport& report);

}  // namespace shardvox::data
