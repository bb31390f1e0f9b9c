#include "kernels/sum_chunks.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

__global__ void sum_chunks_kernel(SumChunks op, Split range) {
  double squares = 0;
  for_each(range, [&](auto total, int64_t index) {
    constexpr int kN = decltype(total)::kCount;
    const auto add = [&](Input term) {
      const auto values = load<kN>(term, index);
      for (int i = 0; i < kN; ++i) total.at[i] += values.at[i];
    };
    for (int from = 0; from < op.ranks; ++from) add(op.chunk(from));
    if (op.accumulate) add({op.sum});
    if (op.changes_sum()) store(total, {op.sum}, index);
    float own_squares = 0;
    for (const float x : total.at) own_squares += x * x;
    if (op.squares != nullptr) squares += own_squares;
  });
  if (op.squares == nullptr) return;
  squares = block_reduce(squares, Sum{});
  if (threadIdx.x == 0) op.squares[blockIdx.x] += squares;
}

}  // namespace

void run_cuda(const SumChunks& op, void* stream) {
  // If two neighbouring rows are aligned, all are.
  const Input second = op.ranks > 1 ? op.received + op.count : Input{};
  const Split range = split(op.count, {op.received, second, op.own, {op.sum}});
  const int64_t most_blocks = op.squares == nullptr ? kMaxBlocks : SumChunks::kPartialSums;
  launch("sum_chunks", sum_chunks_kernel, std::min(range.blocks(), most_blocks), stream, op, range);
}

}  // namespace shardvox::kernels
