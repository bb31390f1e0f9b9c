#include "engine/zero/inference.h"

#include <c10/core/GradMode.h>

namespace shardvox::zero {

Inference::Inference(Engine& engine, bool gather_once)
    : engine_(engine),
      context_(engine.context_),
      gathered_(gather_once && context_.config.shards_parameters()),
      in_lockstep_(context_.config.shards_parameters() && context_.shards > 1 && !gathered_) {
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

std::optional<nn::UnitRange> Inference::vote(std::optional<nn::UnitRange> wanted) {
  if (!in_lockstep_) return wanted;
  const std::string own = wanted ? dump_json(std::pair{wanted->first, wanted->end}) : "";
  // Earlier units go first, so that all ranks can then share the pass over the later ones.
  std::optional<nn::UnitRange> earliest;
  for (const std::string& text : context_.runtime.job.all_gather(own)) {
    if (text.empty()) continue;
    const auto [first, end] = Json::parse(text).get<std::pair<std::size_t, std::size_t>>();
    const nn::UnitRange units{first, end};
    if (!earliest || units < *earliest) earliest = units;
  }
  return earliest;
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
    const std::optional<nn::UnitRange> next = vote(wanted);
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
    context_.runtime.job.activity().tick();  // a pass of a large model takes a CPU minutes
  }
  context_.timeline.report(context_.timeline.stop());
  if (!context_.cuda) context_.world.synchronize(context_.compute.record());
}

}  // namespace shardvox::zero
