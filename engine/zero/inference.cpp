#include "engine/zero/inference.h"

#include "engine/base/heartbeat.h"

#include <c10/core/GradMode.h>

namespace shardvox::zero {
namespace {

bool fetches_from_others(const Partition& partition) {
  for (std::size_t block = 0; block < partition.blocks.size(); ++block) {
    if (partition.traffic_to_fetch(block).collectives > 0) return true;
  }
  return false;
}

}  // namespace

Inference::Inference(Engine& engine, bool gather_once)
    : engine_(engine),
      context_(engine.context_),
      gathered_(gather_once && context_.config.shards_parameters()),
      in_lockstep_(!gathered_ && fetches_from_others(context_)) {
  engine_.drain();
  context_.pool.clear();  // training's buffers make room
  if (!gathered_) return;
  for (std::size_t block = 0; block < context_.blocks.size(); ++block)
    engine_.state_.parameters.keep_gathered(block);
  engine_.drain();
}

void Inference::finish() {
  wait_for_ranks();
  if (gathered_) {
    for (std::size_t block = 0; block < context_.blocks.size(); ++block)
      engine_.state_.parameters.undo_fetch(block);
  }
  engine_.drain();
  context_.pool.clear();
  context_.runtime.job.barrier();
}

std::optional<nn::UnitRange> Inference::agree_on_pass(std::optional<nn::UnitRange> wanted) {
  if (!in_lockstep_) return wanted;
  // Earlier units go first, so that all ranks can then share the pass over the later ones.
  // Job::min() takes one number, so a range is sent as its index in a table that has a row for
  // each `first` and a column for each `end`.
  constexpr int64_t kNoPass = std::numeric_limits<int64_t>::max();
  const std::size_t columns = engine_.model_.units().size() + 1;
  const int64_t own =
      wanted ? static_cast<int64_t>(wanted->first * columns + wanted->end) : kNoPass;
  const int64_t earliest = context_.runtime.job.min(own);
  if (earliest == kNoPass) return std::nullopt;
  return nn::UnitRange{.first = earliest / columns, .end = earliest % columns};
}

nn::Activations Inference::forward(nn::UnitRange units, const nn::Batch& batch,
                                   nn::Activations activations) {
  join_others_until(units);
  walk(units, &batch, activations);
  return activations;
}

void Inference::wait_for_ranks() {
  join_others_until(std::nullopt);
}

void Inference::join_others_until(std::optional<nn::UnitRange> wanted) {
  while (true) {
    const std::optional<nn::UnitRange> next = agree_on_pass(wanted);
    if (!next || next == wanted) return;
    nn::Activations none;
    walk(*next, /*batch=*/nullptr, none);
  }
}

void Inference::walk(nn::UnitRange units, const nn::Batch* batch, nn::Activations& activations) {
  for (const Action& action : engine_.schedule_of({units})) {
    if (!action.runs_a_unit()) {
      engine_.move_state(action, /*last_round=*/true);
    } else if (batch != nullptr) {
      context_.on_compute([&, &unit = engine_.model_.units()[action.index]] {
        const c10::NoGradGuard no_graph;
        activations.put_outputs(unit, unit.forward(activations.take_inputs(unit), *batch));
      });
    }
    heartbeat();  // a pass of a large model takes a CPU minutes
  }
  context_.timeline.report(context_.timeline.stop());
  if (!context_.cuda) context_.world.synchronize(context_.compute.record());
}

}  // namespace shardvox::zero
