#include "engine/optim/adam.h"

#include "kernels/adamw.h"

namespace shardvox::optim {

Adam::Adam(Config config, const nn::Model& model) : config_(std::move(config)) {
  for (const Group& group : config_.groups) nn::require_match(model, "optim.groups", group.match);
}

void Adam::add(std::size_t block, int64_t begin, int64_t count, const nn::Parameter& parameter) {
  Range range{begin, begin + count, config_.lr, config_.weight_decay};
  for (const Group& group : config_.groups) {
    if (!nn::matches(group.match, parameter.name)) continue;
    if (group.lr || group.lr_share)
      range.lr = group.lr.value_or(config_.lr) * group.lr_share.value_or(1);
    range.weight_decay = group.weight_decay.value_or(range.weight_decay);
  }
  range.lr *= parameter.lr_factor;
  // Neighbours with the same settings share a launch. Zero padding stays zero under it.
  std::vector<Range>& ranges = ranges_[block];
  if (!ranges.empty() && ranges.back().lr == range.lr &&
      ranges.back().weight_decay == range.weight_decay) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

void Adam::update(const Window& window, const Step& step, const kernels::NormTotals* norm,
                  device::Stream& stream) const {
  if (!ranges_.contains(window.block)) return;  // this rank's shard is all padding
  for (const Range& range : ranges_.at(window.block)) {
    const int64_t at = std::max<int64_t>(0, range.begin - window.begin);
    const int64_t count = std::min(window.count, range.end - window.begin) - at;
    if (count <= 0) continue;
    stream.run(kernels::AdamW{
        .weight = window.weight + at,
        .gradient = window.gradient + at,
        .mean = window.mean + at,
        .variance = window.variance + at,
        .copy = window.copy.data != nullptr ? window.copy + at : window.copy,
        .count = count,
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
