#pragma once

#include "engine/base/outputs/gate.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::asr {

/// Keeps each hypothesis in a file as it comes, so that an interrupted job goes on where it was.
/// One is used again only for the same model, settings and audio. All ranks must make the same
/// calls, and only the leader touches the file.
class Journal {
 public:
  /// A journal for the job that writes the file or the folder `output`. It keeps nothing if that is
  /// empty or a device, or if another job is keeping that folder's.
  Journal(OutputGate& gate, const fs::path& output, comm::Job& job);

  /// Gives `sink` the hypotheses that it has kept, and transcribes the other utterances. `sink` is
  /// called on the leader.
  void transcribe(Recogniser& recogniser, const Transcriber& transcriber,
                  const std::vector<data::Utterance>& utterances, const HypothesisSink& sink);
  /// Removes the journal, once the output is whole.
  void remove();

 private:
  void keep(const std::string& id, const Hypothesis& hypothesis);

  comm::Job& job_;
  std::optional<Staging> lock_;              ///< of a folder's journal
  std::optional<OutputLog> log_;             ///< empty if nothing is kept
  std::map<std::string, Hypothesis> known_;  ///< by their ids
};

}  // namespace shardvox::asr
