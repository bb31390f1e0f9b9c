#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// Lays a batch's utterances end to end with short pauses, and cuts that into the encoder's windows
/// as long audio is decoded: each has timestamps, one that ends inside an utterance marks where
/// that starts, and some are given the text of the window before.
///
/// If the batch's first utterance is a segment of a recording, the segments that follow it there
/// join it at their own times. The model must write timestamps.
std::vector<Example> join_into_windows(const SpeechLlm& llm, const data::Corpus& corpus,
                                       std::span<const data::Item> batch, std::uint64_t key);

}  // namespace shardvox::asr
