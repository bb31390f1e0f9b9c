#pragma once

#include "engine/device/stream.h"
#include "engine/nn/model.h"
#include "engine/optim/config.h"
#include "kernels/squared_norm.h"

namespace shardvox::optim {

/// Adam and AdamW over flat buffers. It knows nothing of ranks.
class Adam {
 public:
  /// The state of some consecutive elements of a block.
  struct Window {
    std::size_t block;
    int64_t begin;
    int64_t count;
    float* weight;
    const float* gradient;
    float* mean;
    float* variance;
    kernels::Output copy;  ///< the weight in the compute type, unless that is fp32
  };

  struct Step {
    int64_t number;  ///< counts the updates that were not skipped, from 1
    double rate_factor;
    double unscale;
    double max_norm;
  };

  /// Throws InputError if a group matches no parameter of `model`.
  Adam(Config config, const nn::Model& model);

  /// Makes `count` elements from `begin` of a block train as part of `parameter`. Any gap between
  /// two such ranges must be zero padding.
  void add(std::size_t block, int64_t begin, int64_t count, const nn::Parameter& parameter);

  /// Queues a window's update, which does nothing if `norm` is flagged as non-finite.
  void update(const Window& window, const Step& step, const kernels::NormTotals* norm,
              device::Stream& stream) const;

 private:
  struct Range {
    int64_t begin;
    int64_t end;
    double lr;
    double weight_decay;
  };

  Config config_;
  std::map<std::size_t, std::vector<Range>> ranges_;  ///< by block
};

}  // namespace shardvox::optim
