#pragma once

#include "data/corpus/corpus.h"

namespace shardvox::data {

/// Throws InputError if the utterance's `samples` are far out of range, or silent under a
/// transcript. It then marks the utterance as having wrong audio.
void check_level(Utterance& utterance, std::span<const float> samples);

/// Utterances that can be trained on but are probably wrong: the corpus's warnings, samples out of
/// range, channels that cancel, silence under a transcript, an impossible speaking rate, one
/// recording under two texts, and one in two of the manifests. The corpus must have been indexed
/// with IndexConfig::decode.
std::vector<Problem> find_warnings(const Corpus& corpus);

}  // namespace shardvox::data
