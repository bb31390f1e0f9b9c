#include "kernels/rope.h"

#include <bit>

#include "kernels/columns.cuh"
#include "kernels/sum_rows.h"

namespace shardvox::kernels {
namespace {

/// Elements of a head's first half, and those of the second half that they rotate with.
template <int N>
struct Pairs {
  Lanes<N> low;
  Lanes<N> high;
};

template <int N>
__device__ __forceinline__ Pairs<N> load_pairs(Input head, int64_t half, int64_t at) {
  return {load<N>(head, at), load<N>(head, half + at)};
}

template <int N>
__device__ __forceinline__ void store_pairs(const Pairs<N>& pairs, Output head, int64_t half,
                                            int64_t at) {
  store(pairs.low, head, at);
  store(pairs.high, head, half + at);
}

template <int N>
__device__ __forceinline__ Pairs<N> times(const Pairs<N>& a, const Pairs<N>& b) {
  return {kernels::times(a.low, b.low), kernels::times(a.high, b.high)};
}

template <int N>
__device__ __forceinline__ Pairs<N> times(Pairs<N> a, float factor) {
  for (float& x : a.low.at) x *= factor;
  for (float& x : a.high.at) x *= factor;
  return a;
}

template <int N>
__device__ __forceinline__ float dot(const Pairs<N>& a, const Pairs<N>& b) {
  float total = 0;
  for (int i = 0; i < N; ++i) total += a.low.at[i] * b.low.at[i] + a.high.at[i] * b.high.at[i];
  return total;
}

template <int N>
__device__ __forceinline__ Pairs<N> rotate(const Pairs<N>& x, const QkRope& op, float direction,
                                           int64_t row, int64_t at) {
  const auto cos = load<N>({op.cos}, row * op.half + at);
  const auto sin = load<N>({op.sin}, row * op.half + at);
  Pairs<N> y;
  for (int i = 0; i < N; ++i) {
    const float signed_sin = sin.at[i] * direction;
    y.low.at[i] = x.low.at[i] * cos.at[i] - x.high.at[i] * signed_sin;
    y.high.at[i] = x.high.at[i] * cos.at[i] + x.low.at[i] * signed_sin;
  }
  return y;
}

/// A head takes a team of neighbouring threads, a power of two and at most a warp.
struct Teams {
  int64_t rows;
  int64_t heads;
  int size;

  Teams(int64_t row_count, int64_t head_count, int64_t threads_wanted)
      : rows(row_count),
        heads(head_count),
        size(static_cast<int>(
            std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(threads_wanted, kWarp))))) {}

  int64_t blocks() const { return blocks_for(rows * heads * size); }
  __device__ int64_t lane() const { return threadIdx.x % size; }
  /// Every thread of the warp must call.
  __device__ float sum(float own) const { return warp_reduce(own, Sum{}, size); }

  /// Calls body(row, head, exists). A warp stays whole for sum(), so its last teams may get a head
  /// that does not exist.
  template <class Body>
  __device__ __forceinline__ void for_each_head(Body body) const {
    const int64_t threads = (rows * heads * size + kWarp - 1) / kWarp * kWarp;
    for (int64_t thread = thread_index(); thread < threads; thread += thread_count()) {
      const int64_t team = thread / size;
      body(team / heads, team % heads, team < rows * heads);
    }
  }
};

template <int N>
__global__ void qk_rope_kernel(QkRope op, Teams teams) {
  const int64_t start = teams.lane() * N;
  const int64_t stride = int64_t{teams.size} * N;
  teams.for_each_head([&](int64_t row, int64_t head, bool exists) {
    const int64_t end = exists ? op.half : 0;
    const Input x = op.input(row, head);
    float inverse = 1;
    if (op.normalises()) {
      float squares = 0;
      for (int64_t at = start; at < end; at += stride) {
        const auto pairs = load_pairs<N>(x, op.half, at);
        squares += dot(pairs, pairs);
      }
      inverse = rsqrtf(teams.sum(squares) / static_cast<float>(op.head_size()) + op.eps);
      if (exists && start == 0) op.inverse_rms[row * op.heads() + head] = inverse;
    }
    for (int64_t at = start; at < end; at += stride) {
      auto pairs = load_pairs<N>(x, op.half, at);
      if (op.normalises())
        pairs = times(times(pairs, inverse), load_pairs<N>(op.weight(head), op.half, at));
      store_pairs(rotate(pairs, op, kRotateForward, row, at), op.output(row, head), op.half, at);
    }
  });
}

/// The gradient of a query or key head before its rotation.
template <int N>
__device__ __forceinline__ Pairs<N> load_dy(const QkRopeBackward& op, int64_t row, int64_t head,
                                            int64_t at) {
  const QkRope& rope = op.forward;
  return rotate(load_pairs<N>(op.gradient(row, head), rope.half, at), rope, kRotateBack, row, at);
}

template <int N>
__device__ __forceinline__ Pairs<N> load_normed(const QkRope& op, int64_t row, int64_t head,
                                                int64_t at) {
  return times(load_pairs<N>(op.input(row, head), op.half, at),
               op.inverse_rms[row * op.heads() + head]);
}

// With g = dy * weight, a normed head has dx = (g - normed * mean(g * normed)) * inverse_rms.
template <int N>
__global__ void qk_rope_backward_kernel(QkRopeBackward op, Teams teams) {
  const QkRope& rope = op.forward;
  const int64_t start = teams.lane() * N;
  const int64_t stride = int64_t{teams.size} * N;
  teams.for_each_head([&](int64_t row, int64_t head, bool exists) {
    const int64_t end = exists ? rope.half : 0;
    const bool is_value = head >= rope.heads();
    const bool has_norm = rope.normalises() && !is_value;
    const auto load_g = [&](int64_t at) {
      return times(load_dy<N>(op, row, head, at), load_pairs<N>(rope.weight(head), rope.half, at));
    };
    float sum_g_normed = 0;
    for (int64_t at = start; has_norm && at < end; at += stride)
      sum_g_normed += dot(load_g(at), load_normed<N>(rope, row, head, at));
    const float mean_g_normed = teams.sum(sum_g_normed) / static_cast<float>(rope.head_size());

    for (int64_t at = start; at < end; at += stride) {
      Pairs<N> dx;
      if (is_value) {
        dx = load_pairs<N>(op.gradient(row, head), rope.half, at);
      } else if (!has_norm) {
        dx = load_dy<N>(op, row, head, at);
      } else {
        const auto along = times(load_normed<N>(rope, row, head, at), mean_g_normed);
        dx = load_g(at);
        for (int i = 0; i < N; ++i) {
          dx.low.at[i] -= along.low.at[i];
          dx.high.at[i] -= along.high.at[i];
        }
        dx = times(dx, rope.inverse_rms[row * rope.heads() + head]);
      }
      store_pairs(dx, op.output(row, head), rope.half, at);
    }
  });
}

// The columns are those of all query and key heads.
template <int N>
__global__ void qk_norm_dweight_kernel(QkRopeBackward op, WeightGradientSums<N> sums) {
  const QkRope& rope = op.forward;
  const int64_t size = rope.head_size();
  sums.sum(
      [&](int64_t row, int64_t column) {
        const int64_t head = column / size;
        const int64_t at = column % rope.half;
        const auto terms =
            times(load_dy<N>(op, row, head, at), load_normed<N>(rope, row, head, at));
        const bool in_low_half = column % size < rope.half;
        Lanes<N> own;
        for (int i = 0; i < N; ++i) own.at[i] = in_low_half ? terms.low.at[i] : terms.high.at[i];
        return own;
      },
      [&](int64_t part, int64_t column, float total) {
        const int64_t head = column / size;
        const int64_t element = column % size;
        op.scratch[(head * sums.parts + part) * size + element] = total;
      });
}

template <int N>
void launch_backward(const QkRopeBackward& op, void* stream) {
  const QkRope& rope = op.forward;
  const Teams teams(rope.rows, op.heads(), rope.half / N);
  launch("qk_rope_backward", qk_rope_backward_kernel<N>, teams.blocks(), stream, op, teams);
  if (!op.trains()) return;

  const int64_t size = rope.head_size();
  const auto sums =
      WeightGradientSums<N>::of(rope.rows, rope.heads() * size, QkRopeBackward::kParts);
  launch("qk_norm_dweight", qk_norm_dweight_kernel<N>, sums.blocks(), stream, op, sums);
  const int64_t q_rows = rope.q_heads * sums.parts;
  const int64_t k_rows = rope.k_heads * sums.parts;
  if (op.dq_weight != nullptr)
    run_cuda(SumRows{{op.scratch}, size, op.dq_weight, q_rows, size}, stream);
  if (op.dk_weight != nullptr)
    run_cuda(SumRows{{op.scratch + q_rows * size}, size, op.dk_weight, k_rows, size}, stream);
}

bool reads_wide(const QkRope& op) {
  return op.half % kWide == 0 && op.x_stride % kWide == 0 &&
         aligned({op.x, op.q_weight, op.k_weight, {op.cos}, {op.sin}});
}

}  // namespace

void run_cuda(const QkRope& op, void* stream) {
  const bool wide = reads_wide(op) && op.y_stride % kWide == 0 && aligned({op.y});
  const Teams teams(op.rows, op.heads(), op.half / (wide ? kWide : 1));
  launch("qk_rope", wide ? qk_rope_kernel<kWide> : qk_rope_kernel<1>, teams.blocks(), stream, op,
         teams);
}

void run_cuda(const QkRopeBackward& op, void* stream) {
  const bool wide = reads_wide(op.forward) && aligned({op.dq, op.dk, op.dv, op.dx});
  wide ? launch_backward<kWide>(op, stream) : launch_backward<1>(op, stream);
}

}  // namespace shardvox::kernels
