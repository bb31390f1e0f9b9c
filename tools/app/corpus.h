// Work on a corpus that the ranks share out. Every rank must make these calls.
#pragma once

#include "engine/zero/engine.h"
#include "models/llm_asr/decoding/greedy.h"
#include "models/llm_asr/text/error_rate.h"

namespace shardvox::app {

/// Reads the durations, and checks that each utterance fits the model.
void measure(asr::Corpus& corpus, const asr::SpeechLlm& llm, comm::Job& job);

/// The measured utterances of some manifests. `key` names them in messages.
asr::Corpus read_corpus(const std::string& key, const std::vector<fs::path>& manifests,
                        const fs::path& audio_root, const asr::SpeechLlm& llm, comm::Job& job);

/// Every utterance's transcript, in order, on every rank.
std::vector<asr::Hypothesis> transcribe(const asr::Corpus& corpus, const asr::SpeechLlm& llm,
                                        const asr::DecodeConfig& config, zero::Engine& engine,
                                        comm::Runtime& runtime);

asr::ErrorCounts count_errors(const asr::Corpus& corpus,
                              const std::vector<asr::Hypothesis>& hypotheses);

}  // namespace shardvox::app
