// PiSSA and LoRA-GA. Both set an adapter's factors and their frozen copy, so the model's output and
// its base weights stay as they are. Every rank must make these calls.
#pragma once

#include "engine/nn/model.h"
#include "lora/spec.h"

namespace shardvox::lora {

/// The ranks that share the work.
struct Ranks {
  int rank = 0;
  int size = 1;
  /// The sum over ranks of a tensor, as fp32 on the host.
  std::function<at::Tensor(const at::Tensor&)> sum;
};

/// Whether some adapter still waits for this kind of start.
bool awaits(nn::Model& model, const Specs& specs, const std::string& init);

/// Starts each waiting adapter as the best approximation of its weight at its rank.
void start_from_weights(nn::Model& model, const Specs& specs, const Ranks& ranks);

/// Starts each waiting adapter from the leading singular vectors of its weight's gradient.
/// `run_backward` runs the same batches each time, and returns once that is done. No gradient is
/// ever held whole.
void start_from_gradients(nn::Model& model, const Specs& specs, double gamma, const Ranks& ranks,
                          const std::function<void()>& run_backward);

}  // namespace shardvox::lora
