#pragma once

#include "data/identity/overlap.h"
#include "workflows/setup/data_sets.h"
#include "workflows/setup/lineage.h"

namespace shardvox::asr {

/// The id of the invariant under which a checkpoint stores the training data's fingerprint.
inline constexpr const char* kTrainingDataId = "data.train";

/// The sets of a run. No validation set shares speech with what the model is or was trained on,
/// unless it is listed as `overlapping`.
struct RunData {
  /// All ranks must call.
  RunData(const RunConfig& config, const SpeechLlm& llm, comm::Job& job);

  /// The speech that the model has met, this run's included.
  data::SpeechRecord speech() const;

  /// The index and the model.json of the checkpoint that the run will resume from; empty if it is
  /// new.
  Json stored_index;
  Json stored_model;
  data::SkipList skipped;
  DataSet train;
  std::vector<DataSet> valid;  ///< any held-out part of `train` is the last
  Lineage lineage;             ///< with the speech of this run's earlier jobs
  std::set<std::string> overlapping;
  /// The run was begun by release 394f51f or an earlier one, and has that release's sets.
  bool is_split_by_row = false;

 private:
  void hold_out(const data::Selection& chosen);
  /// Splits by row, as old releases did. Returns false, with nothing changed, unless that gives the
  /// stored run's training data.
  bool split_as_stored(const data::DataConfig& config);
  /// A model of an old release knows only how much it was trained on. If the split of that time
  /// leaves just that much of this corpus, the corpus is the same.
  void recognise_unrecorded_data(const data::DataConfig& config);
  void split_by_identity(const data::DataConfig& config);
  void separate_from_training(DataSet& set);

  bool has_held_out_ = false;
};

}  // namespace shardvox::asr
