#include "kernels/pack.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

__global__ void pack_kernel(Pack op, Split range) {
  for_each(range, [&](auto lanes, int64_t index) {
    auto values = load<decltype(lanes)::kCount>(op.from, index);
    for (float& value : values.at) value *= op.scale;
    store(values, op.to, index);
  });
}

}  // namespace

void run_cuda(const Pack& op, void* stream) {
  const Split range = split(op.count, {op.from, op.to});
  launch("pack", pack_kernel, range.blocks(), stream, op, range);
}

}  // namespace shardvox::kernels
