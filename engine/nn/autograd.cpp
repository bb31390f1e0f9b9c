#include "engine/nn/autograd.h"

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace shardvox::nn {
namespace {

struct Op : torch::CustomClassHolder {
  Tensors outputs;
  Backward backward;
  std::vector<std::size_t> tracked;  ///< which of the op's inputs need a gradient
};

struct OpNode : torch::autograd::Function<OpNode> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/,
                         const c10::intrusive_ptr<Op>& op) {
    context->set_materialize_grads(false);
    context->saved_data["op"] = at::IValue::make_capsule(op);
    return std::move(op->outputs);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, Tensors output_gradients) {
    const auto op =
        c10::static_intrusive_pointer_cast<Op>(context->saved_data.at("op").toCapsule());
    const Tensors all = op->backward(std::move(output_gradients));
    op->backward = nullptr;  // which frees what it saved
    Tensors wanted;
    for (const std::size_t index : op->tracked)
      wanted.push_back(index < all.size() ? all[index] : at::Tensor());
    wanted.emplace_back();  // for `op`
    return wanted;
  }
};

}  // namespace

Tensors differentiable(const Tensors& inputs,
                       const std::function<std::pair<Tensors, Backward>()>& forward) {
  const auto op = c10::make_intrusive<Op>();
  {
    const c10::NoGradGuard no_graph;
    std::tie(op->outputs, op->backward) = forward();
  }
  Tensors tracked;
  for (std::size_t index = 0; index < inputs.size() && at::GradMode::is_enabled(); ++index) {
    if (!inputs[index].defined() || !inputs[index].requires_grad()) continue;
    tracked.push_back(inputs[index]);
    op->tracked.push_back(index);
  }
  // The graph gets aliases, so that `backward` can hold an output without owning itself.
  for (at::Tensor& output : op->outputs) output = output.detach();
  if (tracked.empty()) return std::move(op->outputs);
  return OpNode::apply(at::TensorList(tracked), op);
}

Tensors differentiable(Tensors inputs, std::span<const Parameter* const> parameters,
                       const std::function<std::pair<Tensors, Backward>()>& forward) {
  const bool on_a_path = std::ranges::any_of(inputs, &at::Tensor::requires_grad);
  for (const Parameter* parameter : parameters) {
    if (parameter != nullptr && !(on_a_path && parameter->in_engine))
      inputs.push_back(parameter->value);
  }
  return differentiable(inputs, forward);
}

Tensors gradients(const Tensors& outputs, const Tensors& output_gradients, const Tensors& inputs) {
  // A rank has one device, so handing each unit to autograd's GPU thread would only add latency.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  return torch::autograd::grad(outputs, inputs, output_gradients, /*retain_graph=*/false,
                               /*create_graph=*/false, /*allow_unused=*/true);
}

}  // namespace shardvox::nn
