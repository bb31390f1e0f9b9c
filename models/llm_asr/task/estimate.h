#pragma once

#include "engine/zero/footprint.h"

#include "models/llm_asr/speech_llm.h"
#include "models/llm_asr/task/example_maker.h"

namespace shardvox::asr {

/// For the rank and the step that need the most.
struct Estimate {
  zero::Footprint state;
  int64_t activations = 0;
  int64_t program = 0;  ///< code, libraries, workspaces and the batches prepared ahead
  int64_t rounds = 1;

  int64_t peak() const { return state.device.total() + state.buffers + activations + program; }
};

/// Predicts a run's memory from shapes and durations. Activations are measured, by running the
/// model on tensors without data, so no engine may be running it meanwhile.
class Estimator {
 public:
  /// The first two arguments must outlive it.
  Estimator(const RunConfig& config, const SpeechLlm& llm, const ExampleMaker& examples,
            const data::Epoch& first_epoch, bool cuda, int ranks);

  Estimate operator()(const zero::Config& zero, double micro_batch_seconds) const;

  bool cuda() const { return cuda_; }
  /// The audio that a rank holds at once with no limit on a micro-batch.
  double seconds_per_rank() const;
  /// The audio in a micro-batch below which a GPU probably waits for the host.
  double seconds_to_fill_a_gpu() const;

 private:
  /// Examples by their step in `heaviest_` and their places in it.
  struct MicroBatches {
    std::size_t step = 0;
    std::vector<std::vector<int64_t>> places;

    auto operator<=>(const MicroBatches&) const = default;
  };

  /// The peak while these go through the units together.
  int64_t activation_bytes(const MicroBatches& together, const zero::Partition& partition) const;
  int64_t feature_bytes(const MicroBatches& batches) const;

  const RunConfig& config_;
  const SpeechLlm& llm_;
  bool cuda_;
  int ranks_;
  std::vector<std::vector<Example>> heaviest_;  ///< of the first epoch's steps
  /// Results of activation_bytes(), by which units are recomputed too.
  mutable std::map<std::pair<MicroBatches, std::vector<bool>>, int64_t> measured_;
};

}  // namespace shardvox::asr
