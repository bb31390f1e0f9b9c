#pragma once

#include "models/llm_asr/decoding/running_batch.h"
#include "workflows/setup/prefetcher.h"
#include "workflows/transcribe/transcription.h"

namespace shardvox::asr {

/// Decodes one rank's utterances. It reads their audio ahead, and keeps the running batch full.
class RankDecoder {
 public:
  /// Starts the `indices` of `utterances` in order. `with` and `utterances` must outlive it.
  RankDecoder(const Transcriber& with, const std::vector<data::Utterance>& utterances,
              std::vector<std::size_t> indices, at::Device device, const Forward& forward);

  bool done() const { return reader_.done() && open_.empty(); }
  /// Lets some examples join or, if there is no room or none waits, decodes a token.
  void advance();
  /// The hypotheses that have ended, by their utterances' indices. The caller may take them out.
  std::map<std::size_t, Hypothesis>& finished() { return finished_; }

 private:
  struct Open {
    std::size_t index;
    double seconds = 0;
    std::unique_ptr<Recording> recording;  ///< null if it could not be read
    std::string problem;
    std::size_t examples_taken = 0;
  };
  /// Examples that join together.
  struct Group {
    std::vector<Example> examples;
    std::vector<RunningBatch::Receiver> receivers;
    std::vector<std::size_t> indices;
  };

  Open open(std::size_t index) const;
  Prefetcher<std::list<Open>>::Producer next_reading();
  /// The receiver for the next example of a recording.
  RunningBatch::Receiver receiver_for(Open& opened) const;
  Group take_group(int64_t most);
  void join(Group group);
  void close_finished();

  const Transcriber& with_;
  const std::vector<data::Utterance>& utterances_;
  std::vector<std::size_t> indices_;
  std::size_t indices_read_ = 0;
  at::Device device_;
  Forward forward_;
  std::list<Open> open_;
  RunningBatch running_;
  std::map<std::size_t, Hypothesis> finished_;
  Prefetcher<std::list<Open>> reader_;  ///< last, since its threads use the others
};

}  // namespace shardvox::asr
