#include "kernels/quantise.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

// A warp takes a group, and a thread kWide of its elements.
static_assert(kGroup == kWarp * kWide);
using Values = Lanes<kWide>;

/// The largest magnitude among `threads` neighbours' values, or NaN if one is not finite.
__device__ __forceinline__ float scale_of(const Values& x, int threads) {
  float top = 0;
  for (const float value : x.at) top = fmaxf(top, isfinite(value) ? fabsf(value) : INFINITY);
  top = warp_reduce(top, Max{}, threads);
  return isfinite(top) ? top : NAN;
}

__device__ __forceinline__ unsigned encode_byte(const Quantise& op, float x, unsigned index) {
  float root = fabsf(x);
  if (op.quantisation != Quantisation::int8) root = sqrtf(root);
  if (op.quantisation == Quantisation::variance8) root = sqrtf(root);
  float level = floorf(fmaf(root, levels(op.quantisation), op.offset(index)));
  if (op.quantisation == Quantisation::variance8 && x > 0) level = fmaxf(level, 1);
  return static_cast<unsigned>(fmaxf(0, copysignf(level, x) + zero_byte(op.quantisation)));
}

template <int N>
__global__ void quantise_kernel(Quantise op) {
  const unsigned lane = threadIdx.x % kWarp;
  for (int64_t group = thread_index() / kWarp; group < op.groups; group += thread_count() / kWarp) {
    Values x;
    for (int i = 0; i < kWide; i += N) {
      const auto some = load<N>({op.from}, group * kGroup + lane * kWide + i);
      for (int j = 0; j < N; ++j) x.at[i + j] = some.at[j];
    }
    auto* words = reinterpret_cast<unsigned*>(op.to + group * group_bytes(op.quantisation));
    const int sharing = op.quantisation == Quantisation::nf4 ? kNf4Run / kWide : kWarp;
    const float scale = scale_of(x, sharing);
    if (lane % sharing == 0)
      words[code_bytes(op.quantisation) / 4 + lane / sharing] = __float_as_uint(scale);
    std::uint64_t codes = 0;
#pragma unroll
    for (unsigned i = 0; i < kWide; ++i) {
      if (op.quantisation == Quantisation::nf4) {
        const float value = x.at[i] * (scale > 0x1p-126F ? 1 / scale : 0);
        unsigned code = 0;
#pragma unroll
        for (unsigned below = 0; below < 15; ++below) code += value > nf4_boundary(below) ? 1 : 0;
        codes |= code << (4 * (i ^ 1U));
      } else {
        codes |= std::uint64_t{encode_byte(op, scale > 0 ? x.at[i] / scale : 0, lane * kWide + i)}
                 << (8 * i);
      }
    }
    words[op.quantisation == Quantisation::nf4 ? lane : 2 * lane] = static_cast<unsigned>(codes);
    if (op.quantisation != Quantisation::nf4)
      words[2 * lane + 1] = static_cast<unsigned>(codes >> 32U);
  }
}

template <int N>
__global__ void dequantise_kernel(Dequantise op) {
  __shared__ float table[256];  // NOLINT(modernize-avoid-c-arrays)
  static_assert(kThreads == 256);
  float value =
      (static_cast<float>(threadIdx.x) - zero_byte(op.quantisation)) / levels(op.quantisation);
  if (op.quantisation != Quantisation::int8) value *= fabsf(value);
  if (op.quantisation == Quantisation::variance8) value *= value;
  const bool nf4 = op.quantisation == Quantisation::nf4;
  table[threadIdx.x] = nf4 ? nf4_value(threadIdx.x) : value;
  __syncthreads();

  const unsigned lane = threadIdx.x % kWarp;
  for (int64_t group = thread_index() / kWarp; group < op.groups; group += thread_count() / kWarp) {
    const auto* words =
        reinterpret_cast<const unsigned*>(op.from + group * group_bytes(op.quantisation));
    const float scale = __uint_as_float(
        words[code_bytes(op.quantisation) / 4 + (nf4 ? lane * kWide / kNf4Run : 0)]);
    const std::uint64_t codes =
        nf4 ? words[lane] : words[2 * lane] | std::uint64_t{words[2 * lane + 1]} << 32U;
    for (unsigned i = 0; i < kWide; i += N) {
      Lanes<N> x;
      for (unsigned j = 0; j < N; ++j)
        x.at[j] = scale *
                  table[nf4 ? codes >> (4 * ((i + j) ^ 1U)) & 15U : codes >> (8 * (i + j)) & 255U];
      store(x, op.to, group * kGroup + lane * kWide + i);
    }
  }
}

}  // namespace

void run_cuda(const Quantise& op, void* stream) {
  launch("quantise", aligned({{op.from}}) ? quantise_kernel<kWide> : quantise_kernel<1>,
         blocks_for(op.groups * kWarp), stream, op);
}

void run_cuda(const Dequantise& op, void* stream) {
  launch("dequantise", aligned({op.to}) ? dequantise_kernel<kWide> : dequantise_kernel<1>,
         blocks_for(op.groups * kWarp), stream, op);
}

}  // namespace shardvox::kernels
