// The folders of DeepSpeed's save_checkpoint(), at any stage. A tensor is read from whichever
// ranks' files hold the range asked for, so none is ever whole in memory.
#pragma once

#include <optional>

#include "engine/base/weights.h"

namespace shardvox::formats {

/// The checkpoint that `path` is, names in its file `latest`, or is one shard of.
std::optional<fs::path> find_deepspeed_checkpoint(const fs::path& path);

/// A checkpoint's weights. Those that trained are the fp32 master weights, where there are any.
Weights read_deepspeed_weights(const fs::path& folder);

struct AdamState {
  int64_t steps = 0;
  int64_t updates = 0;  ///< steps that were not skipped
  Weights means;        ///< like `variances`, by the names of the weights that trained
  Weights variances;
};

AdamState read_deepspeed_optimizer(const fs::path& folder);

}  // namespace shardvox::formats
