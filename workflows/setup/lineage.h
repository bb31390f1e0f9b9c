// What the models that a run starts from were trained on.
#pragma once

#include "data/identity/speech_record.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

struct Lineage {
  data::SpeechRecord speech;
  Json phases =
      Json::array();  ///< the "utterances", "seconds" and "settings" of each phase, in order
  /// The histories of the models that have no record of their speech, and whose data is gone
  /// or has changed.
  std::vector<Json> unrecorded;
};

/// Reads the lineage of every result of Shardvox's that gives the run weights. All ranks must call.
Lineage read_lineage(const RunConfig& config, comm::Job& job);

/// Whether a Description's history counts as many utterances and seconds as the corpus has.
bool is_size_of(const Json& history, const data::Corpus& corpus);

/// The data of a run by a release that kept no record of its speech.
struct RecoveredData {
  data::SpeechRecord speech;
  std::set<std::string> clean_sets;  ///< the validation sets that share no speech with the training
  /// The manifests give as much speech as the model was trained on, and its own start is known too.
  bool is_exact = false;
};

/// Reads the manifests that the run of `model`, its final/ or a checkpoint, names. Empty if the run
/// or they are gone. Their commands run only if the user's own `config` allows that.
std::optional<RecoveredData> recover_data(const fs::path& model, const data::IndexConfig& config);

}  // namespace shardvox::asr
