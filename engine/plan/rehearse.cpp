#include "engine/plan/rehearse.h"

#include <c10/core/GradMode.h>
#include "engine/zero/schedule.h"
#include "engine/zero/tape.h"

namespace shardvox::zero {
namespace {

/// For its lifetime, gives every parameter a value and a gradient without data. They lie in their
/// blocks as in the engine, so that ops join the same matrices.
class StandInParameters {
 public:
  explicit StandInParameters(const Partition& partition) {
    for (const Block& block : partition.blocks) {
      const at::Tensor values =
          at::empty({block.size}, at::dtype(partition.type).device(at::kMeta));
      const at::Tensor gradients = values.new_empty({block.size}, at::kFloat);
      for (const auto& [parameter, offset] : block.members) {
        const auto strides = c10::contiguous_strides(parameter->shape);
        originals_.emplace_back(parameter, *parameter);
        parameter->value = values.as_strided(parameter->shape, strides, offset).detach();
        parameter->value.requires_grad_(block.trainable);
        if (block.trainable)
          parameter->gradient = gradients.as_strided(parameter->shape, strides, offset);
        parameter->streamed = false;
        parameter->in_engine = true;
      }
    }
  }

  ~StandInParameters() {
    for (auto& [parameter, original] : originals_) *parameter = std::move(original);
  }

  StandInParameters(const StandInParameters&) = delete;
  StandInParameters& operator=(const StandInParameters&) = delete;

 private:
  std::vector<std::pair<nn::Parameter*, nn::Parameter>> originals_;
};

}  // namespace

RehearsedRound rehearse_round(const nn::Model& model, const Partition& partition,
                              const std::vector<std::unique_ptr<nn::Batch>>& batches, bool train) {
  const StandInParameters parameters(partition);
  const std::vector<bool> recomputed = plan_recomputation(model, partition.config);
  const c10::AutoGradMode graph(train);
  nn::Rehearsal rehearsal(partition.cuda);

  std::vector<Tape> tapes;
  tapes.reserve(batches.size());
  for (const auto& batch : batches) tapes.emplace_back(*batch);
  RehearsedRound round;
  for (const Action& action : plan_round(model, partition.blocks, partition.config, train)) {
    if (!action.runs_a_unit()) continue;
    for (Tape& tape : tapes)
      tape.run(model, action, train && recomputed[action.index], /*loss_scale=*/1);
    round.visits.push_back(rehearsal.take_work());
  }
  round.peak_bytes = rehearsal.peak_bytes();
  return round;
}

int64_t measure_inference_peak(const Partition& partition, const std::function<void()>& run) {
  const StandInParameters parameters(partition);
  const c10::NoGradGuard no_graph;
  const nn::Rehearsal rehearsal(partition.cuda);
  run();
  return rehearsal.peak_bytes();
}

}  // namespace shardvox::zero
