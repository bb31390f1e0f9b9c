#include "kernels/dropout.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

template <int N>
__global__ void dropout_kernel(Dropout op) {
  const float scale = 1 / (1 - op.rate);
  for (int64_t at = thread_index() * N; at < op.rows * op.width; at += thread_count() * N) {
    const std::uint64_t seed = combine(op.row_keys[at / op.width], op.key);
    const auto column = static_cast<std::uint32_t>(at % op.width);
    auto x = load<N>(op.x, at);
    for (int i = 0; i < N; ++i) {
      x.at[i] = draw32(seed, column + i) >> 8U < op.threshold() ? 0 : x.at[i] * scale;
    }
    store(x, op.y, at);
  }
}

}  // namespace

void run_cuda(const Dropout& op, void* stream) {
  const bool wide = op.width % kWide == 0 && aligned({op.x, op.y});
  launch("dropout", wide ? dropout_kernel<kWide> : dropout_kernel<1>,
         blocks_for(op.rows * op.width / (wide ? kWide : 1)), stream, op);
}

}  // namespace shardvox::kernels
