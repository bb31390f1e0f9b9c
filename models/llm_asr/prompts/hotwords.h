#pragma once

#include "data/manifests/utterance.h"

namespace shardvox::asr {

/// Adds a list of hotwords, as it is written, after the utterance's own.
void add_hotwords(data::Utterance& utterance, const std::string& list);

/// Whether each entry of `list` is an entry of the utterance's own.
bool has_hotwords(const data::Utterance& utterance, const std::string& list);

}  // namespace shardvox::asr
