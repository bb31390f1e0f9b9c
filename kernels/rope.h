// Rotary positions (RoPE): element i of each head rotates with element i + half, as in Llama.
#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// The sign of a rotation. A gradient rotates the other way.
inline constexpr float kRotateForward = 1;
inline constexpr float kRotateBack = -1;

/// Takes the query and key heads from the start of each row of a Q, K and V product, applies
/// RMSNorm to each head if there are weights for that, and rotates it.
struct QkRope {
  Input x;  ///< [rows, q_heads + k_heads, 2 * half], its rows `x_stride` elements apart
  std::int64_t x_stride;
  Output y;  ///< in the shape of x. It may be x itself, but the norms' backward pass reads x
  std::int64_t y_stride;
  const float* cos;  ///< [rows, half]
  const float* sin;
  std::int64_t rows;
  std::int64_t q_heads;
  std::int64_t k_heads;
  std::int64_t half;
  Input q_weight = {};  ///< [2 * half]; both weights or neither
  Input k_weight = {};
  float* inverse_rms = nullptr;  ///< [rows, q_heads + k_heads], written if there are weights
  float eps = 0;

  SHARDVOX_HOST_DEVICE std::int64_t heads() const { return q_heads + k_heads; }
  SHARDVOX_HOST_DEVICE std::int64_t head_size() const { return 2 * half; }
  SHARDVOX_HOST_DEVICE bool normalises() const { return q_weight.data != nullptr; }
  SHARDVOX_HOST_DEVICE Input weight(std::int64_t head) const {
    return head < q_heads ? Input{q_weight} : Input{k_weight};
  }
  SHARDVOX_HOST_DEVICE Input input(std::int64_t row, std::int64_t head) const {
    return x + (row * x_stride + head * head_size());
  }
  SHARDVOX_HOST_DEVICE Output output(std::int64_t row, std::int64_t head) const {
    return y + (row * y_stride + head * head_size());
  }
};

/// Joins the gradients of Q, K and V into that of the whole product.
struct QkRopeBackward {
  QkRope forward;    ///< as it was run; `y` is not used
  Input dq;          ///< [rows, q_heads, 2 * half]
  Input dk;          ///< [rows, k_heads, 2 * half]
  Input dv;          ///< [rows, k_heads, 2 * half]
  Output dx;         ///< [rows, q_heads + 2 * k_heads, 2 * half]
  float* dq_weight;  ///< optional; added to
  float* dk_weight;  ///< optional; added to
  float* scratch;    ///< [q_heads + k_heads, kParts, 2 * half] if either is given

  /// Each head's share of a weight's gradient is summed in up to this many interleaved parts.
  static constexpr std::int64_t kParts = 16;

  SHARDVOX_HOST_DEVICE std::int64_t heads() const { return forward.heads() + forward.k_heads; }
  SHARDVOX_HOST_DEVICE bool trains() const { return dq_weight != nullptr || dk_weight != nullptr; }
  /// Heads count through Q, K and V.
  SHARDVOX_HOST_DEVICE Input gradient(std::int64_t row, std::int64_t head) const {
    const std::int64_t size = forward.head_size();
    if (head < forward.q_heads) return dq + (row * forward.q_heads + head) * size;
    if (head < forward.heads()) return dk + (row * forward.k_heads + head - forward.q_heads) * size;
    return dv + (row * forward.k_heads + head - forward.heads()) * size;
  }
  SHARDVOX_HOST_DEVICE Output output(std::int64_t row, std::int64_t head) const {
    return dx + (row * heads() + head) * forward.head_size();
  }
};

void run_cpu(const QkRope& op);
void run_cuda(const QkRope& op, void* stream);
void run_cpu(const QkRopeBackward& op);
void run_cuda(const QkRopeBackward& op, void* stream);

}  // namespace shardvox::kernels
