// What a run shows of its validations: whether it helped, and if not, what is probably wrong.
#pragma once

#include "workflows/evaluate/scores.h"
#include "workflows/train/step_loader.h"

namespace shardvox::asr {

/// Logs each set's error rate, or else its loss, before and after. Warns if that has got worse.
void report_change(const std::vector<checkpoint::Score>& before,
                   const std::vector<checkpoint::Score>& after);

/// Logs a few transcripts, each beside its reference.
void log_first_transcripts(const std::vector<data::Scored>& rows);

/// A Markdown table of the utterances with the most errors, for TensorBoard.
std::string table_of_worst(const std::vector<data::Scored>& rows);

/// What a validation set's transcripts have shown.
class TranscriptSymptoms {
 public:
  void observe(const std::vector<data::Scored>& rows);
  void warn() const;
  /// Whether the last transcripts were so good that the model cannot be ignoring the audio.
  bool clearly_listens() const { return clearly_listens_; }

 private:
  struct ErrorRates {
    double as_scored;
    double plain;  ///< without case and punctuation
  };

  bool clearly_listens_ = false;
  int64_t utterances_ = 0;
  /// How many of the last transcripts are the same, if most are and their references are not.
  int64_t identical_ = 0;
  /// The rates of the last validation at which case and punctuation were most of the errors. That
  /// may be the first alone, since a model soon learns the references' style.
  std::optional<ErrorRates> style_errors_;
};

/// Whether the loss on some of `corpus` is no worse when each text has another's audio. It warns if
/// so. All ranks must call.
bool is_audio_ignored(const SpeechLlm& llm, const data::Corpus& corpus, const StepLoader& loader,
                      zero::Engine& engine, comm::Job& job);

}  // namespace shardvox::asr
