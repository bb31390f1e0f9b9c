#pragma once

#include "workflows/recipes/config_builder.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::asr {

/// Up to `most` utterances from all over the corpus, or from all over one of its manifests.
std::vector<data::Utterance> sample_of(const data::Corpus& corpus, int64_t most,
                                       std::optional<std::size_t> manifest = std::nullopt);

/// Has the model listen to each manifest whose utterances state no language that it has. It sets
/// data.language if they are of one language, and otherwise that of each entry of data.train.
/// Returns whether the model lacks them all, and so borrows other languages' tags. Throws
/// InputError if one manifest mixes languages. All ranks must call.
bool choose_languages(ConfigBuilder& builder, Recogniser& recogniser, const data::Corpus& corpus);

}  // namespace shardvox::asr
