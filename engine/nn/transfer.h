// Moving tensors to and from a GPU without holding up its computation.
#pragma once

#include <ATen/ATen.h>

#include <functional>

namespace shardvox::nn {

/// A host tensor on `device`. The copy goes through pinned memory and does not block.
at::Tensor upload(const at::Tensor& tensor, at::Device device);

/// Runs `work` with LibTorch on the stream for host copies, and waits for it there. A tensor made
/// in `work` must outlive the computation that uses it.
void copy_aside(at::Device device, const std::function<void()>& work);

}  // namespace shardvox::nn
