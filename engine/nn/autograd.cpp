#include "engine/nn/autograd.h"

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

namespace shardvox::nn {
namespace {

/// A bare node. torch::autograd::Function keeps far more for each call, which costs the host time.
class OpNode final : public torch::autograd::Node {
 public:
  /// `tracked` are the indices of the inputs that `edges` lead to.
  OpNode(Backward backward, std::vector<std::size_t> tracked, torch::autograd::edge_list edges)
      : Node(std::move(edges)), backward_(std::move(backward)), tracked_(std::move(tracked)) {}

 private:
  Tensors apply(Tensors&& output_gradients) override {
    const Tensors all = backward_(std::move(output_gradients));
    backward_ = nullptr;  // which frees what it saved
    Tensors wanted;
    wanted.reserve(tracked_.size());
    for (const std::size_t index : tracked_)
      wanted.push_back(index < all.size() ? all[index] : at::Tensor());
    return wanted;
  }

  Backward backward_;
  std::vector<std::size_t> tracked_;
};

}  // namespace

Tensors differentiable(const Tensors& inputs,
                       const std::function<std::pair<Tensors, Backward>()>& forward) {
  Tensors outputs;
  Backward backward;
  {
    const c10::NoGradGuard no_graph;
    std::tie(outputs, backward) = forward();
  }
  std::vector<std::size_t> tracked;
  torch::autograd::edge_list edges;
  for (std::size_t index = 0; index < inputs.size() && at::GradMode::is_enabled(); ++index) {
    if (!inputs[index].defined() || !inputs[index].requires_grad()) continue;
    tracked.push_back(index);
    edges.push_back(torch::autograd::impl::gradient_edge(inputs[index]));
  }
  for (at::Tensor& output : outputs) {
    // The graph gets an alias of what others hold, so that `backward` never owns itself.
    const bool is_shared = output.use_count() > 1 || output.is_view();
    if (output.requires_grad() || (is_shared && !tracked.empty())) output = output.detach();
  }
  if (tracked.empty()) return outputs;

  const std::shared_ptr<OpNode> node(
      new OpNode(std::move(backward), std::move(tracked), std::move(edges)),
      torch::autograd::deleteNode);
  for (const at::Tensor& output : outputs) {
    if (output.is_floating_point() || output.is_complex()) {
      torch::autograd::set_history(output, node);
    } else {
      node->add_input_metadata(torch::autograd::Node::undefined_input());
    }
  }
  return outputs;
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
