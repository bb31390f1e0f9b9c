#pragma once

#include "engine/zero/footprint.h"

#include "models/llm_asr/speech_llm.h"
#include "models/llm_asr/task/run_config.h"

namespace shardvox::asr {

/// For the rank and the step that need the most.
struct Estimate {
  zero::Footprint state;
  int64_t activations = 0;
  int64_t program = 0;  ///< code, libraries, workspaces and the batches prepared ahead
  int64_t rounds = 1;

  int64_t peak() const { return state.device.total() + state.buffers + activations + program; }
};

/// Predicts a run's memory from shapes and durations.
class Estimator {
 public:
  /// The arguments must outlive it.
  Estimator(const RunConfig& config, const SpeechLlm& llm, const data::Corpus& corpus,
            const data::Epoch& first_epoch, bool cuda, int ranks);

  Estimate operator()(const zero::Config& zero, double micro_batch_seconds) const;

  /// The audio that a rank holds at once with no limit on a micro-batch.
  double seconds_per_rank() const;
  /// The audio in a micro-batch below which a GPU probably waits for the host.
  double seconds_to_fill_a_gpu() const;

 private:
  using Batch = std::vector<Example>;

  /// The peak while these micro-batches go through the units together.
  int64_t activation_bytes(const std::vector<Batch>& together,
                           const zero::Partition& partition) const;

  const RunConfig& config_;
  const SpeechLlm& llm_;
  bool cuda_;
  int ranks_;
  std::vector<Batch> heaviest_;  ///< of the first epoch's steps
};

}  // namespace shardvox::asr
