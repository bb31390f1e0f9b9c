// Opening the data on all ranks at once. Every rank must make these calls.
#pragma once

#include "data/augment/acoustics.h"
#include "data/corpus/skip_list.h"
#include "engine/comm/job.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// A corpus, with the setting that named it.
struct DataSet {
  std::string key;
  std::string name;
  data::Corpus corpus;
  int64_t split_from = 0;  ///< the utterances of the set that it was held out of, if it was

  void skip(const data::Problem& problem, data::SkipList& skipped) const {
    skipped.add(key, std::max(split_from, corpus.totals().utterances), problem);
  }
  /// The batches as validation takes them.
  data::Epoch batches_in_order(data::DataConfig config) const {
    config.shuffle = false;
    return {corpus.pool(), config, /*seed=*/0, /*number=*/0};
  }
  /// Skips an utterance with a warning, unless it is listed already.
  void skip_aloud(const data::Problem& problem, data::SkipList& skipped) const;
};

/// Indexes the manifests if need be. `key` names them in messages. Throws InputError if one has
/// been misread.
data::Corpus open_corpus(const std::string& key,
                         const std::vector<data::WeightedManifest>& manifests,
                         const data::IndexConfig& config, const data::Limits& limits,
                         comm::Job& job);

/// Opens the manifests as open_corpus() does, gives their bad utterances to `skipped`, and logs
/// what is left.
DataSet open_set(const std::string& key, const std::vector<data::WeightedManifest>& manifests,
                 const data::IndexConfig& config, const data::Limits& limits, const SpeechLlm& llm,
                 data::SkipList& skipped, comm::Job& job);

/// Reads all of a set's audio, and gives what cannot be used to `skipped`. It ends early if the job
/// is asked to stop.
void check_audio(const DataSet& set, const std::function<void(data::Utterance&)>& read,
                 data::SkipList& skipped, comm::Job& job);

/// The fingerprint of some recordings of noise or of rooms, which open_acoustics() has indexed.
std::string fingerprint_of_recordings(const std::vector<fs::path>& paths,
                                      const data::ReadConfig& config, comm::Job& job);

/// Opens the noise and the rooms. `augmentation` must outlive the result.
data::Acoustics open_acoustics(const data::Augmentation& augmentation,
                               const data::ReadConfig& config, comm::Job& job);

}  // namespace shardvox::asr
