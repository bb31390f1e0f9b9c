#include "engine/zero/tape.h"

#include "engine/nn/autograd.h"

namespace shardvox::zero {
namespace {

/// Cuts them from their graph.
void detach(nn::Tensors& tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.requires_grad()) tensor = tensor.detach().requires_grad_();
  }
}

nn::Tensors only_tracked(nn::Tensors tensors) {
  for (at::Tensor& tensor : tensors) {
    if (!tensor.requires_grad()) tensor.reset();
  }
  return tensors;
}

}  // namespace

void Tape::forward(const nn::Unit& unit, bool recompute) {
  detach(current_);
  Entry& entry = entries_.emplace_back(Entry{only_tracked(current_)});
  if (recompute) entry.replay = current_;
  current_ = unit.forward(std::move(current_), batch_);
  if (recompute && std::ranges::any_of(current_, &at::Tensor::requires_grad))
    return detach(current_);
  entry.replay.reset();
  entry.outputs = only_tracked(current_);
}

void Tape::backward(const nn::Unit& unit, double loss_scale) {
  if (!std::exchange(reversing_, true))
    current_ = {at::full({}, loss_scale, current_.front().options())};
  Entry entry = std::move(entries_.back());
  entries_.pop_back();
  if (entry.replay) entry.outputs = only_tracked(unit.forward(std::move(*entry.replay), batch_));

  nn::Tensors roots;
  nn::Tensors root_gradients;
  for (std::size_t i = 0; i < current_.size(); ++i) {
    if (!current_[i].defined() || !entry.outputs[i].defined()) continue;
    roots.push_back(entry.outputs[i]);
    root_gradients.push_back(current_[i]);
  }
  nn::Tensors leaves;
  std::ranges::copy_if(entry.inputs, std::back_inserter(leaves),
                       [](const at::Tensor& input) { return input.defined(); });
  for (const nn::Unit::Use& use : unit.uses) {
    if (use.parameter->trainable) leaves.push_back(use.parameter->value);
  }
  current_.assign(entry.inputs.size(), {});
  if (roots.empty() || leaves.empty()) return;

  const nn::Tensors gradients = nn::gradients(roots, root_gradients, leaves);
  auto next = gradients.begin();
  for (std::size_t i = 0; i < current_.size(); ++i) {
    if (entry.inputs[i].defined()) current_[i] = *next++;
  }
  for (const nn::Unit::Use& use : unit.uses) {
    if (!use.parameter->trainable) continue;
    if (const at::Tensor& gradient = *next++; gradient.defined())
      use.parameter->gradient.add_(gradient);
  }
}

}  // namespace shardvox::zero
