#include "kernels/rope.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

template <int N>
__global__ void rope_kernel(Rope op) {
  for (int64_t pair = thread_index() * N; pair < op.rows * op.heads * op.half;
       pair += thread_count() * N) {
    const int64_t at = pair % op.half;
    const int64_t head = pair / op.half % op.heads;
    const int64_t row = pair / op.half / op.heads;
    const int64_t from = row * op.x_stride + head * 2 * op.half + at;
    const int64_t to = (row * op.heads + head) * 2 * op.half + at;
    const auto cos = load<N>({op.cos}, row * op.half + at);
    const auto sin = load<N>({op.sin}, row * op.half + at);
    auto low = load<N>(op.x, from);
    auto high = load<N>(op.x, from + op.half);
    for (int i = 0; i < N; ++i) {
      const float signed_sin = sin.at[i] * op.direction;
      const float rotated = low.at[i] * cos.at[i] - high.at[i] * signed_sin;
      high.at[i] = high.at[i] * cos.at[i] + low.at[i] * signed_sin;
      low.at[i] = rotated;
    }
    store(low, op.y, to);
    store(high, op.y, to + op.half);
  }
}

}  // namespace

void run_cuda(const Rope& op, void* stream) {
  const bool wide =
      op.half % kWide == 0 && op.x_stride % kWide == 0 && aligned({op.x, op.y, {op.cos}, {op.sin}});
  launch("rope", wide ? rope_kernel<kWide> : rope_kernel<1>,
         blocks_for(op.rows * op.heads * op.half / (wide ? kWide : 1)), stream, op);
}

}  // namespace shardvox::kernels
