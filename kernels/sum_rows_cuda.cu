#include "kernels/sum_rows.h"

#include "kernels/columns.cuh"

namespace shardvox::kernels {
namespace {

// One launch means one part, so only narrow tiles give many blocks. Two threads side by side read
// 32 bytes, the least that memory delivers.
template <int N>
using Sums = ColumnSums<N, N == kWide ? 2 : 2 * kWide>;

template <int N>
__global__ void sum_rows_kernel(SumRows op, Sums<N> sums) {
  sums.sum([&](int64_t row, int64_t column) { return load<N>(op.x, row * op.stride + column); },
           [&](int64_t /*part*/, int64_t column, float total) { op.sum[column] += total; });
}

template <int N>
__global__ void sum_rows_in_parts_kernel(SumRows op, WeightGradientSums<N> sums) {
  sums.sum([&](int64_t row, int64_t column) { return load<N>(op.x, row * op.stride + column); },
           [&](int64_t part, int64_t column, float total) {
             op.scratch[part * op.width + column] = total;
           });
}

template <int N>
void launch_sums(const SumRows& op, void* stream) {
  if (op.scratch == nullptr) {
    const auto sums = Sums<N>::of(op.rows, op.width, /*most_parts=*/1);
    return launch("sum_rows", sum_rows_kernel<N>, sums.blocks(), stream, op, sums);
  }
  const auto sums = WeightGradientSums<N>::of(op.rows, op.width, SumRows::kParts);
  launch("sum_rows_in_parts", sum_rows_in_parts_kernel<N>, sums.blocks(), stream, op, sums);
  run_cuda(SumRows{{op.scratch}, op.width, op.sum, sums.parts, op.width}, stream);
}

}  // namespace

void run_cuda(const SumRows& op, void* stream) {
  const bool wide = op.width % kWide == 0 && op.stride % kWide == 0 && aligned({op.x});
  wide ? launch_sums<kWide>(op, stream) : launch_sums<1>(op, stream);
}

}  // namespace shardvox::kernels
