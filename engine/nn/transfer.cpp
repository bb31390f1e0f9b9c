#include "engine/nn/transfer.h"

#include "engine/device/cuda.h"

namespace shardvox::nn {

at::Tensor upload(const at::Tensor& tensor, at::Device device) {
  if (!device.is_cuda() || tensor.numel() == 0) return tensor.to(device);
  return tensor.pin_memory().to(device, /*non_blocking=*/true);
}

void copy_aside(at::Device device, const std::function<void()>& work) {
  device.is_cuda() ? device::cuda::copy_aside(device.index(), work) : work();
}

}  // namespace shardvox::nn
