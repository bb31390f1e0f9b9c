#pragma once

#include "engine/optim/adam.h"
#include "engine/zero/gradient_store.h"
#include "engine/zero/parameter_store.h"

namespace shardvox::zero {

/// The master weights and the moments, and the update.
///
/// The update runs on the device or, with offload, on the CPU. State that is not in that memory
/// passes through two fixed windows: while one is updated, the other is written and refilled.
class OptimizerStore {
 public:
  /// Each array covers Partition::optimizer_range() of a block.
  struct Arrays {
    Stash weight;  ///< the fp32 master weights; when training in fp32, the parameters
    Stash gradient;
    Stash mean;
    Stash variance;
    Stash copy;  ///< the parameters, unless they are fp32
  };

  OptimizerStore(Context& context, const nn::Model& model, const optim::Config& config,
                 const ParameterStore& parameters, const GradientStore& gradients);

  /// Elements that pass at once, or 0 if the update needs no window.
  static int64_t window_elements(const Partition& partition);

  /// The arrays of each trainable block.
  const std::map<std::size_t, Arrays>& arrays() const { return arrays_; }

  /// `norm` is in the memory of whichever does the update, and for the CPU is already complete.
  /// `updated` is called for each block in order, once the compute stream has its new values.
  void update(const optim::Adam::Step& step, const kernels::NormTotals* norm,
              const std::function<void(std::size_t)>& updated);

 private:
  static constexpr std::size_t kArrays = 5;

  struct Work {
    std::size_t block;
    int64_t begin;
    std::array<Stash, kArrays> parts;       ///< in the order of Arrays
    std::array<at::Tensor, kArrays> bytes;  ///< their own memory, or a window's
    device::Event loaded;
  };

  void check_out(Work& work, std::size_t window);
  void apply(const Work& work, const optim::Adam::Step& step, const kernels::NormTotals* norm);
  void check_in(const Work& work);

  Context& context_;
  optim::Adam adam_;
  bool offloaded_;
  at::Device place_;
  device::Stream& worker_;
  std::map<std::size_t, Arrays> arrays_;
  std::vector<Work> work_;
  std::array<std::array<at::Tensor, kArrays>, 2> windows_;
  at::Tensor decoded_;  ///< [2, window]: 8-bit moments as fp32
};

}  // namespace shardvox::zero
