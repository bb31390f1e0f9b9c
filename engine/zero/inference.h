#pragma once

#include "engine/zero/engine.h"

namespace shardvox::zero {

/// Forward passes whose number and kind differ between ranks, as in decoding. They keep to the
/// engine's sharding, offload and quantisation.
///
/// Where a pass needs other ranks' shards, the ranks agree on the next one, and those that want
/// another pass, or none, join its collectives without a batch. So no rank can hang another.
class Inference {
 public:
  /// All ranks must call. With `gather_once`, each holds all the parameters until finish(), in
  /// their stored format, and no pass needs another rank.
  Inference(Engine& engine, bool gather_once);

  /// On a GPU the result is queued, and the host has not waited for it.
  nn::Activations forward(nn::UnitRange units, const nn::Batch& batch, nn::Activations activations);
  /// Joins the other ranks' passes until they all have called. It must come before any other
  /// exchange between the ranks.
  void wait_for_ranks();
  /// All ranks must call, before any other use of the engine.
  void finish();

 private:
  /// The pass that all ranks run next; none if no rank wants one.
  std::optional<nn::UnitRange> agree_on_pass(std::optional<nn::UnitRange> wanted);
  /// Takes part in the passes that other ranks want, until they agree on `wanted`.
  void join_others_until(std::optional<nn::UnitRange> wanted);
  void walk(nn::UnitRange units, const nn::Batch* batch, nn::Activations& activations);

  Engine& engine_;
  Context& context_;
  bool gathered_;
  bool in_lockstep_;
};

}  // namespace shardvox::zero
