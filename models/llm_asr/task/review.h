// What a run says at its end: whether it helped, and if not, what is probably wrong.
#pragma once

#include "models/llm_asr/task/scores.h"
#include "models/llm_asr/task/step_loader.h"

namespace shardvox::asr {

/// Logs each set's error rate, or else its loss, before and after. Warns if that has got worse.
void report_change(const std::vector<checkpoint::Score>& before,
                   const std::vector<checkpoint::Score>& after);

/// What a validation's transcripts show.
struct TranscriptSymptoms {
  bool clearly_listens = false;
  int64_t utterances = 0;
  int64_t identical = 0;  ///< if most transcripts are the same and their references are not
  /// The error rate without case and punctuation, if they are most of the errors.
  std::optional<double> plain_error_rate;

  static TranscriptSymptoms of(const Scores& scores);
  void warn() const;
};

/// Warns if the loss on some of `corpus` is no worse when each text has another's audio. All ranks
/// must call.
void warn_if_audio_is_ignored(const SpeechLlm& llm, const data::Corpus& corpus,
                              const StepLoader& loader, zero::Engine& engine, comm::Job& job);

}  // namespace shardvox::asr
