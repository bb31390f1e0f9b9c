#include "engine/device/pool.h"

#include <algorithm>

namespace shardvox::device {

at::Tensor Pool::take(int64_t count, at::ScalarType type) {
  const int64_t bytes = count * static_cast<int64_t>(at::elementSize(type));
  const auto fits = std::ranges::lower_bound(buffers_, bytes, {}, &at::Tensor::numel);
  auto buffer = std::find_if(
      fits, buffers_.end(), [](const at::Tensor& each) { return each.storage().use_count() == 1; });
  // A small request must not tie up a buffer that a large one will then have to duplicate.
  if (buffer == buffers_.end() || buffer->numel() > 4 * bytes) {
    buffer = buffers_.insert(fits, at::empty({bytes}, at::dtype(at::kByte).device(device_)));
  }
  if (poison_) buffer->fill_(0xFF);  // NaN in every float type
  return buffer->narrow(0, 0, bytes).view(type);
}

int64_t Pool::bytes() const {
  int64_t total = 0;
  for (const at::Tensor& buffer : buffers_) total += buffer.numel();
  return total;
}

}  // namespace shardvox::device
