#pragma once

#include "engine/zero/footprint.h"

#include "models/llm_asr/speech_llm.h"
#include "models/llm_asr/task/data_sets.h"
#include "models/llm_asr/task/example_maker.h"

namespace shardvox::asr {

/// For the rank and the step that need the most.
struct Estimate {
  zero::Footprint state;
  int64_t activations = 0;
  int64_t program = 0;  ///< code, libraries, workspaces and the batches prepared ahead
  int64_t rounds = 1;

  /// What valid.decode takes in place of the activations and the pooled buffers.
  int64_t decoding = 0;
  bool gathers_once = false;  ///< for that

  int64_t training_peak() const { return always() + state.pooled + activations; }
  int64_t peak() const { return std::max(training_peak(), always() + decoding); }

 private:
  int64_t always() const { return state.device.total() + state.buffers - state.pooled + program; }
};

/// What a run is planned for.
struct Hardware {
  bool cuda;
  int ranks;
  int64_t memory;  ///< for each rank

  static Hardware of(const comm::Runtime& runtime);
  /// With room to spare for what an estimate misses.
  int64_t usable_memory() const;
};

/// Predicts a run's memory from shapes and durations. Activations are measured, by running the
/// model on tensors without data, so no engine may be running it meanwhile.
class Estimator {
 public:
  /// The first two arguments must outlive it.
  Estimator(const RunConfig& config, const SpeechLlm& llm, const ExampleMaker& examples,
            const data::Epoch& first_epoch, const std::vector<DataSet>& valid, Hardware hardware);

  /// `changed` may differ from the config in keys that only decide speed and memory.
  Estimate operator()(const RunConfig& changed) const;

  bool cuda() const { return hardware_.cuda; }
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
  /// The peak of the caches and the activations while the longest utterances are decoded.
  int64_t decoding_bytes(const DecodeConfig& decode, const zero::Partition& partition) const;
  void add_decoding(const RunConfig& changed, const zero::Partition& partition,
                    Estimate& estimate) const;

  const RunConfig& config_;
  const SpeechLlm& llm_;
  Hardware hardware_;
  std::vector<std::vector<Example>> heaviest_;  ///< of the first epoch's steps
  /// Results of activation_bytes(), by which units are recomputed too.
  mutable std::map<std::pair<MicroBatches, std::vector<bool>>, int64_t> measured_;
  std::vector<std::vector<Example>> longest_validated_;   ///< one rank's, of each set
  mutable std::map<int64_t, int64_t> measured_decoding_;  ///< by decode.batch_size
};

}  // namespace shardvox::asr
