#pragma once

#include "engine/plan/footprint.h"
#include "engine/plan/rehearse.h"
#include "engine/plan/step_time.h"
#include "workflows/plan/loading_peak.h"
#include "workflows/plan/step_samples.h"
#include "workflows/setup/hardware.h"

namespace shardvox::asr {

/// Memory is for the rank and the step that need the most, and time for a typical step.
struct Estimate {
  zero::Footprint state;
  int64_t activations = 0;
  int64_t program = 0;        ///< code, libraries, workspaces and the batches prepared ahead
  int64_t gpu_libraries = 0;  ///< the part of `program` that is CUDA's and NCCL's
  /// Host memory for row groups and augmentation. On a CPU it is a part of `program`.
  int64_t loading = 0;
  int64_t rounds = 1;

  /// What valid.decode takes in place of the activations and the pooled buffers.
  int64_t decoding = 0;
  bool gathers_once = false;  ///< the whole model, to decode

  std::vector<zero::Level> levels;
  zero::StepTime time;
  double flop = 0;  ///< of the mean rank
  /// The mean rank's work over the busiest one's.
  double balance = 1;

  int64_t training_peak() const { return always() + state.pooled + activations; }
  int64_t peak() const { return std::max(training_peak(), always() + decoding); }
  /// What a rank with a GPU needs of its host.
  int64_t host_bytes() const { return state.host.total() + loading; }
  /// The share of a step in which the mean rank computes.
  double efficiency() const { return balance * time.compute / time.total(); }

 private:
  int64_t always() const { return state.device.total() + state.buffers - state.pooled + program; }
};

/// Predicts a run's memory and time from shapes and durations. Activations and work are counted by
/// running the model on tensors without data, so no engine may be running it meanwhile.
class Estimator {
 public:
  /// `run` must outlive it.
  Estimator(const OpenRun& run, Hardware hardware);

  /// `config` may differ from the run's in keys that only decide speed and memory.
  Estimate operator()(const RunConfig& config) const;

  const Hardware& hardware() const { return hardware_; }
  /// What the estimate of a config may come to, under its train.memory.
  int64_t usable_memory(const RunConfig& config) const {
    return hardware_.usable_memory(config.budget_bytes());
  }
  int64_t steps() const { return samples_.steps; }
  /// The most that the estimates let a rank's cache hold of the speech's row groups.
  int64_t row_groups_held() const { return row_groups_.held; }
  /// The audio that a rank holds at once with no limit on a micro-batch.
  double seconds_per_rank() const;
  /// The audio of the longest example.
  double longest_seconds() const;
  /// The audio in a micro-batch below which a GPU probably waits for the host.
  double seconds_to_fill_a_gpu(const Estimate& estimate) const;

 private:
  /// Examples by their step and their indices in it.
  struct MicroBatches {
    const TeamStep* step = nullptr;
    std::vector<std::vector<int64_t>> indices;

    data::Load load() const;
    auto operator<=>(const MicroBatches&) const = default;
  };
  /// The extremes among some steps' micro-batches.
  struct Extremes {
    MicroBatches most_work;
    MicroBatches most_audio;
    MicroBatches with_longest;  ///< since some attention holds its scores
    int64_t rounds = 1;
    int64_t feature_bytes = 0;  ///< of all of a rank's rounds
  };

  Extremes extremes_of(const std::vector<TeamStep>& steps, const RunConfig& config) const;
  const zero::RehearsedRound& rehearse(const MicroBatches& together,
                                       const zero::Partition& partition, bool train) const;
  int64_t activation_bytes(const Extremes& extremes, const zero::Partition& partition,
                           bool train) const;
  int64_t feature_bytes(const MicroBatches& batches) const;
  void add_decoding(const RunConfig& config, const zero::Partition& partition,
                    Estimate& estimate) const;
  /// Scales the work of one rehearsed round to the typical steps.
  void add_time(const RunConfig& config, const zero::Partition& partition,
                const MicroBatches& rehearsed, Estimate& estimate) const;

  const SpeechLlm& llm_;
  Hardware hardware_;
  StepSamples samples_;
  RowGroupPlan row_groups_;
  /// The longest utterances that rank 0 decodes, of each validation set.
  std::vector<std::vector<Example>> longest_decoded_;

  /// Rehearsals, by their examples, which units were recomputed, and the type.
  mutable std::map<std::tuple<MicroBatches, std::vector<bool>, at::ScalarType>,
                   zero::RehearsedRound>
      rehearsed_;
  /// The peaks of decoding, by decode.batch_size and the type.
  mutable std::map<std::pair<int64_t, at::ScalarType>, int64_t> decoding_bytes_;
};

}  // namespace shardvox::asr
