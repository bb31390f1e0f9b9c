#include "engine/device/pool.h"

#include <algorithm>

namespace shardvox::device {

at::Tensor Pool::take(int64_t bytes) {
  const auto fits = std::ranges::lower_bound(
      buffers_, bytes, {}, [](const Buffer& each) { return each.memory.numel(); });
  auto buffer = std::ranges::find(fits, buffers_.end(), false, &Buffer::taken);
  // A small request must not tie up a buffer that a large one will then have to duplicate.
  if (buffer == buffers_.end() || buffer->memory.numel() > 4 * bytes) {
    buffer = buffers_.insert(fits, {at::empty({bytes}, at::dtype(at::kByte).device(device_))});
    poison(buffer->memory);
  }
  buffer->taken = true;
  return buffer->memory.narrow(0, 0, bytes);
}

void Pool::give(at::Tensor& tensor) {
  for (Buffer& buffer : buffers_) {
    if (!tensor.defined() || !buffer.memory.is_alias_of(tensor)) continue;
    buffer.taken = false;
    poison(buffer.memory);
  }
  tensor.reset();
}

void Pool::poison(const at::Tensor& memory) const {
  // These bytes are NaN in every float type.
  if (poisoner_ != nullptr) poisoner_->enqueue([memory](kernels::Stream) { memory.fill_(0xFF); });
}

int64_t Pool::bytes() const {
  int64_t total = 0;
  for (const Buffer& buffer : buffers_) total += buffer.memory.numel();
  return total;
}

}  // namespace shardvox::device
