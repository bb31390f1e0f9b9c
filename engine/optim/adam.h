#pragma once

#include "engine/device/stream.h"
#include "engine/nn/model.h"
#include "engine/optim/config.h"
#include "kernels/squared_norm.h"

namespace shardvox::optim {

/// Adam and AdamW over flat buffers. It knows nothing of ranks.
class Adam {
 public:
  /// Flat tensors of one length.
  struct Buffers {
    at::Tensor weight;  ///< fp32
    at::Tensor gradient;
    at::Tensor copy;  ///< the weight in the compute type, unless that is fp32
    at::Tensor mean;
    at::Tensor variance;
  };

  struct Step {
    int64_t number;  ///< counts the updates that were not skipped, from 1
    double rate_factor;
    double unscale;
    double max_norm;
  };

  /// Throws InputError if a group matches no parameter of `model`.
  Adam(Config config, const nn::Model& model);

  /// Makes `count` elements from `offset` of the buffers train as part of `parameter`. The buffers
  /// must outlive this object, and any gap between two ranges of them must be zero padding.
  void add(const Buffers& buffers, int64_t offset, int64_t count, const nn::Parameter& parameter);

  /// Queues the update, which does nothing if `norm` is flagged as non-finite.
  void update(const Step& step, const kernels::NormTotals* norm, device::Stream& stream) const;

 private:
  struct Range {
    const Buffers* buffers;
    int64_t offset;
    int64_t count;
    double lr;
    double weight_decay;
  };

  Config config_;
  std::vector<Range> ranges_;
};

}  // namespace shardvox::optim
