#include "kernels/cached_attention.h"

#include "kernels/launch.cuh"

namespace shardvox::kernels {
namespace {

/// Each query head that shares the key head writes the same values, so none waits for another.
template <int N>
__device__ __forceinline__ void keep_newest(const CachedAttention& op,
                                            const CachedSequence& sequence, int64_t row,
                                            int64_t kv_head) {
  const int64_t at = int64_t{threadIdx.x} * N;
  if (sequence.own == 0 || at >= op.head_size) return;
  const int64_t from = kv_head * op.head_size + at;
  const int64_t to = op.slot(sequence, sequence.shared + sequence.own - 1) * op.head_size + at;
  store(load<N>(op.k, row * op.k_stride + from), op.keys(sequence, kv_head), to);
  store(load<N>(op.v, row * op.v_stride + from), op.values(sequence, kv_head), to);
}

template <int N>
__device__ __forceinline__ float dot(Input a, Input b, int64_t size) {
  float total = 0;
  for (int64_t at = 0; at < size; at += N) {
    for (const float product : times(load<N>(a, at), load<N>(b, at)).at) total += product;
  }
  return total;
}

// A block takes one head of one row, with an online softmax over tiles of kThreads keys. For the
// scores a thread takes a key. For the values, `across` threads lie along each.
template <int N>
__global__ void cached_attention_kernel(CachedAttention op) {
  __shared__ float weights[kThreads];        // NOLINT(modernize-avoid-c-arrays)
  __shared__ float by_thread[kThreads * N];  // NOLINT(modernize-avoid-c-arrays)
  const auto head_size = static_cast<int>(op.head_size);
  const auto thread = static_cast<int>(threadIdx.x);
  const int across = head_size / N;
  const int down = kThreads / across;
  const int first_key = thread < down * across ? thread / across : kThreads;
  const int column = thread % across * N;
  const float scale = 1 / sqrtf(static_cast<float>(head_size));
  for (int64_t block = blockIdx.x; block < op.rows * op.heads; block += gridDim.x) {
    const int64_t row = block / op.heads;
    const int64_t head = block % op.heads;
    const int64_t kv_head = head / (op.heads / op.kv_heads);
    const CachedSequence sequence = op.sequences[row];
    __builtin_assume(__isGlobal(sequence.cache));  // nvcc cannot know that of an address in a table
    const int64_t count = sequence.shared + sequence.own;
    const Input q = op.q + (row * op.q_stride + head * head_size);
    const Input keys = op.keys(sequence, kv_head);
    const Input values = op.values(sequence, kv_head);
    keep_newest<N>(op, sequence, row, kv_head);
    __syncthreads();

    float top = -INFINITY;
    float total = 0;
    Lanes<N> sum{};
    for (int64_t first = 0; first < count; first += kThreads) {
      float score = -INFINITY;
      if (first + thread < count)
        score = scale * dot<N>(q, keys + op.slot(sequence, first + thread) * head_size, head_size);
      const float new_top = fmaxf(top, block_reduce(score, Max{}));
      const float shrink = expf(top - new_top);
      top = new_top;
      weights[thread] = expf(score - top);
      total = total * shrink + block_reduce(weights[thread], Sum{});
      for (float& each : sum.at) each *= shrink;
      for (int key = first_key; key < kThreads && first + key < count; key += down) {
        const Lanes<N> value = load<N>(values, op.slot(sequence, first + key) * head_size + column);
        for (int i = 0; i < N; ++i) sum.at[i] += weights[key] * value.at[i];
      }
    }

    for (int i = 0; i < N; ++i) by_thread[thread * N + i] = sum.at[i];
    __syncthreads();
    for (int at = thread; at < head_size; at += kThreads) {
      float out = 0;
      for (int part = 0; part < down; ++part) out += by_thread[part * head_size + at];
      store(Lanes<1>{{out / total}}, op.out, block * head_size + at);
    }
  }
}

}  // namespace

void run_cuda(const CachedAttention& op, void* stream) {
  const auto is_whole = [](int64_t count) { return count % kWide == 0; };
  const bool wide =
      std::ranges::all_of(
          std::initializer_list{op.head_size, op.q_stride, op.k_stride, op.v_stride}, is_whole) &&
      aligned({op.q, op.k, op.v});
  if (op.head_size > int64_t{kThreads} * (wide ? kWide : 1))
    throw std::runtime_error("a GPU cannot decode with heads of " + std::to_string(op.head_size));
  launch("cached_attention", wide ? cached_attention_kernel<kWide> : cached_attention_kernel<1>,
         op.rows * op.heads, stream, op);
}

}  // namespace shardvox::kernels
