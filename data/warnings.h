#pragma once

#include "data/corpus.h"

namespace shardvox::data {

/// Utterances that can be trained on but are probably wrong: the corpus's doubts, samples out of
/// range, channels that cancel, silence under a transcript, an impossible speaking rate, one
/// recording under two texts, and one in two of the manifests. The corpus must have been indexed
/// with IndexConfig::decode.
std::vector<Problem> find_warnings(const Corpus& corpus, Activity& activity);

}  // namespace shardvox::data
