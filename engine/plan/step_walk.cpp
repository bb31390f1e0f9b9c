#include "engine/plan/step_walk.h"

#include "engine/zero/gradient_store.h"

namespace shardvox::zero {

void walk_step(const Partition& partition, const std::vector<Action>& schedule, std::size_t rounds,
               StepCounter& counter) {
  // A sharded gradient goes through a borrowed bucket each time. A whole one is reduced once.
  const bool sharded = partition.shards_gradients();
  std::vector<int> fetches(partition.blocks.size());
  std::size_t in_flight = 0;
  const auto retire = [&](std::size_t keep) {
    for (; in_flight > keep; --in_flight) counter.finish_reduction();
  };

  for (std::size_t round = 0; round < rounds; ++round) {
    std::size_t visit = 0;
    for (const Action& action : schedule) {
      const std::size_t block = action.index;
      switch (action.kind) {
        case Action::Kind::forward:
        case Action::Kind::backward:
          counter.run_unit(action, visit, round);
          visit += 1;
          break;
        case Action::Kind::fetch:
          if (partition.is_fetched(block)) counter.fetch(block, /*is_held=*/fetches[block] > 0);
          fetches[block] += 1;
          break;
        case Action::Kind::acquire:
          counter.acquire(block);
          break;
        case Action::Kind::release:
          fetches[block] -= 1;
          counter.release(block, /*is_held=*/fetches[block] > 0);
          break;
        case Action::Kind::open:
          if (sharded) retire(kBucketsInFlight);
          counter.open_bucket(block, /*is_fresh=*/sharded || round == 0);
          break;
        case Action::Kind::reduce:
        case Action::Kind::finish: {
          const bool is_last = action.kind == Action::Kind::finish && round + 1 == rounds;
          if (!sharded && !is_last) break;
          counter.start_reduction(block, is_last);
          in_flight += 1;
          break;
        }
      }
    }
  }
  retire(0);
}

}  // namespace shardvox::zero
