// Which utterances data.valid_fraction holds out. These throw InputError if that would be all.
#pragma once

#include "data/identity/overlap.h"
#include "data/identity/speech_record.h"

namespace shardvox::data {

/// Each utterance, or with data.valid_by_speaker each speaker, is held out with the chance
/// data.valid_fraction by a hash of its identity, so no edit of the corpus moves another one. If
/// that takes none, it takes the one that came closest.
///
/// What `earlier` held out stays so, and what it trained on is never chosen. So the result is empty
/// if it trained on all.
Selection choose_held_out(const Corpus& corpus, const DataConfig& config,
                          const SpeechRecord& earlier);

/// Chooses by the rows' indices and their number, as the runs of release 394f51f and before did.
Selection choose_held_out_by_row(const Corpus& corpus, const DataConfig& config);

}  // namespace shardvox::data
