#include "engine/optim/adam.h"

#include "engine/device/device.h"
#include "kernels/adamw.h"

namespace shardvox::optim {

Adam::Adam(Config config, const nn::Model& model) : config_(std::move(config)) {
  for (const Group& group : config_.groups) nn::require_match(model, "optim.groups", group.match);
}

void Adam::add(const Buffers& buffers, int64_t offset, int64_t count,
               const nn::Parameter& parameter) {
  Range range{&buffers, offset, count, config_.lr, config_.weight_decay};
  for (const Group& group : config_.groups) {
    if (!nn::matches(group.match, parameter.name)) continue;
    range.lr = group.lr.value_or(range.lr);
    range.weight_decay = group.weight_decay.value_or(range.weight_decay);
  }
  // Neighbours with the same settings share a launch. Zero padding stays zero under it.
  if (!ranges_.empty()) {
    Range& last = ranges_.back();
    if (last.buffers == &buffers && last.lr == range.lr &&
        last.weight_decay == range.weight_decay) {
      last.count = offset + count - last.offset;
      return;
    }
  }
  ranges_.push_back(range);
}

void Adam::update(const Step& step, const kernels::NormTotals* norm, device::Stream& stream) const {
  for (const Range& range : ranges_) {
    const Buffers& buffers = *range.buffers;
    const auto start = [&](const at::Tensor& flat) {
      return flat.data_ptr<float>() + range.offset;
    };
    stream.run(kernels::AdamW{
        .weight = start(buffers.weight),
        .gradient = start(buffers.gradient),
        .mean = start(buffers.mean),
        .variance = start(buffers.variance),
        .copy = buffers.copy.defined() ? device::buffer(buffers.copy) + range.offset
                                       : kernels::Output{},
        .count = range.count,
        .norm = norm,
        .unscale = step.unscale,
        .max_norm = step.max_norm,
        .lr = range.lr * step.rate_factor,
        .beta1 = config_.betas[0],
        .beta2 = config_.betas[1],
        .eps = config_.eps,
        .weight_decay = range.weight_decay,
        .decoupled = config_.kind == Config::Kind::adamw,
        .step = step.number,
    });
  }
}

}  // namespace shardvox::optim
