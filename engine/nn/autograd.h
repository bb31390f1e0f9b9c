// The few calls into LibTorch's autograd, kept in one file because its headers are slow to build.
#pragma once

#include <span>

#include "engine/nn/model.h"

namespace shardvox::nn {

/// Takes the outputs' gradients and returns the inputs'. An undefined tensor is a gradient of
/// zero, and trailing ones may be left out. It runs once, and is dropped with what it holds.
using Backward = std::function<Tensors(Tensors)>;

/// Makes an op differentiable: `forward` runs without a graph, and returns the outputs and their
/// backward pass. `inputs` may hold undefined tensors, and must include the value of each
/// parameter whose gradient `backward` adds to.
Tensors differentiable(const Tensors& inputs,
                       const std::function<std::pair<Tensors, Backward>()>& forward);

/// Makes an op differentiable that adds to the gradients of `parameters` itself; any may be null.
/// Autograd spends time on each edge, so they join the graph only if it might otherwise leave the
/// op out.
Tensors differentiable(Tensors inputs, std::span<const Parameter* const> parameters,
                       const std::function<std::pair<Tensors, Backward>()>& forward);

/// The gradients of `inputs`, undefined for those that `outputs` do not depend on.
Tensors gradients(const Tensors& outputs, const Tensors& output_gradients, const Tensors& inputs);

}  // namespace shardvox::nn
