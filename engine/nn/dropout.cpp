#include "engine/nn/dropout.h"

#include "engine/device/device.h"
#include "engine/nn/rehearsal.h"

namespace shardvox::nn {

kernels::MultiDropout Dropout::op_on(const at::Tensor& x) {
  TORCH_CHECK(keys.size() <= kMostMasks, "one launch takes at most ", kMostMasks, " masks");
  kernels::DropoutMasks masks{
      .row_keys = static_cast<const std::uint64_t*>(row_keys.const_data_ptr()),
      .count = static_cast<int>(keys.size()),
      .rows = x.size(0),
      .width = x.size(1),
      .rate = static_cast<float>(rate)};
  std::ranges::copy(keys, std::begin(masks.keys));
  if (!copies.defined()) copies = at::empty({masks.count, masks.rows, masks.width}, x.options());
  const bool is_forward = !dx.defined();
  if (is_forward && !bits.defined() && is_gpu(x.device()))
    bits = at::empty({masks.count, masks.rows, masks.row_bytes()}, x.options().dtype(at::kByte));
  if (bits.defined()) masks.bits = static_cast<std::uint8_t*>(bits.data_ptr());
  return {device::buffer(x), device::buffer(copies), masks, device::buffer(dx)};
}

void Dropout::apply(const at::Tensor& x) {
  const at::Tensor dense = x.contiguous();
  kernels::run(op_on(dense), device::stream_of(x));
}

}  // namespace shardvox::nn
