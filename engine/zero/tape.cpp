#include "engine/zero/tape.h"

#include <ranges>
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

/// Adds to the gradients of the unit's parameters, and returns those of its inputs.
nn::Tensors backpropagate(const nn::Unit& unit, const nn::Tensors& inputs,
                          const nn::Tensors& outputs, const nn::Tensors& d_outputs) {
  nn::Tensors roots;
  nn::Tensors d_roots;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined() || !d_outputs[i].defined()) continue;
    roots.push_back(outputs[i]);
    d_roots.push_back(d_outputs[i]);
  }

  nn::Tensors leaves;
  std::vector<std::size_t> tracked_inputs;
  std::vector<nn::Parameter*> trainable;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    tracked_inputs.push_back(i);
    leaves.push_back(inputs[i]);
  }
  for (const nn::Unit::Use& use : unit.uses) {
    if (!use.parameter->trainable) continue;
    trainable.push_back(use.parameter);
    leaves.push_back(use.parameter->value);
  }

  nn::Tensors d_inputs(inputs.size());
  if (roots.empty() || leaves.empty()) return d_inputs;
  const nn::Tensors d_leaves = nn::gradients(roots, d_roots, leaves);
  for (std::size_t i = 0; i < tracked_inputs.size(); ++i) d_inputs[tracked_inputs[i]] = d_leaves[i];
  for (std::size_t i = 0; i < trainable.size(); ++i) {
    const at::Tensor& gradient = d_leaves[tracked_inputs.size() + i];
    if (!gradient.defined()) continue;
    trainable[i]->zero_unset_gradient();
    trainable[i]->gradient.add_(gradient);
  }
  return d_inputs;
}

}  // namespace

void Tape::run(const nn::Model& model, const Action& action, bool recompute, double loss_scale) {
  const nn::Unit& unit = model.units()[action.index];
  if (action.kind == Action::Kind::backward) return backward(unit, loss_scale);
  forward(unit, recompute);
  forget_unread(model, action.index);
}

void Tape::forward(const nn::Unit& unit, bool recompute) {
  nn::Tensors inputs = current_.take_inputs(unit);
  detach(inputs);
  Entry& entry = entries_.emplace_back(Entry{only_tracked(inputs)});
  if (recompute) entry.replay = inputs;

  nn::Tensors outputs = unit.forward(std::move(inputs), batch_);
  if (recompute && std::ranges::any_of(outputs, &at::Tensor::requires_grad)) {
    detach(outputs);  // which frees the graph, and all that it saved
  } else {
    entry.replay.reset();
    entry.outputs = only_tracked(outputs);
  }
  current_.put_outputs(unit, std::move(outputs));
}

void Tape::forget_unread(const nn::Model& model, std::size_t unit) {
  const auto later_units = model.units() | std::views::drop(unit + 1);
  std::erase_if(current_.named, [&](const auto& activation) {
    return std::ranges::none_of(later_units, [&](const nn::Unit& later) {
      return std::ranges::count(later.reads, activation.first) > 0;
    });
  });
}

void Tape::backward(const nn::Unit& unit, double loss_scale) {
  if (!reversing_) {
    const at::Tensor d_loss = at::full({}, loss_scale, current_.chain.front().options());
    current_ = {.chain = {d_loss}};
    reversing_ = true;
  }
  Entry entry = std::move(entries_.back());
  entries_.pop_back();
  if (entry.replay) entry.outputs = only_tracked(unit.forward(std::move(*entry.replay), batch_));

  const nn::Tensors d_outputs = take_output_gradients(unit, entry.outputs);
  put_input_gradients(unit, backpropagate(unit, entry.inputs, entry.outputs, d_outputs));
}

nn::Tensors Tape::take_output_gradients(const nn::Unit& unit, const nn::Tensors& outputs) {
  nn::Tensors gradients;
  gradients.swap(current_.chain);
  gradients.resize(outputs.size() - unit.writes.size());
  for (const std::string& name : unit.writes) {
    const at::Tensor& output = outputs[gradients.size()];
    const auto sum = current_.named.extract(name);
    gradients.push_back(sum && output.defined() ? sum.mapped().to(output.scalar_type())
                                                : at::Tensor());
  }
  return gradients;
}

void Tape::put_input_gradients(const nn::Unit& unit, nn::Tensors gradients) {
  const std::size_t chained = gradients.size() - unit.reads.size();
  for (std::size_t i = 0; i < unit.reads.size(); ++i) {
    const at::Tensor& gradient = gradients[chained + i];
    if (!gradient.defined()) continue;
    // Dozens of layers may read one activation, so the sum is fp32. It starts as a copy, since
    // autograd may give the same tensor to the chain.
    at::Tensor& sum = current_.named[unit.reads[i]];
    if (sum.defined()) {
      sum.add_(gradient);
    } else {
      sum = gradient.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true).contiguous();
    }
  }
  gradients.resize(chained);
  current_.chain = std::move(gradients);
}

}  // namespace shardvox::zero
