#pragma once

#include "kernels/dropout.h"

namespace shardvox::kernels {

/// y = silu(gate) * up.
struct SwiGlu {
  Input x;   ///< [rows, 2 * width]: each row's gate, then its up
  Output y;  ///< [rows, width]
  std::int64_t rows;
  std::int64_t width;
  MultiDropout dropout{};  ///< optional: of y, in the same launch
};

struct SwiGluBackward {
  Input x;
  Input dy;
  Output dx;  ///< may be x itself
  std::int64_t rows;
  std::int64_t width;
  /// Optional: the forward op, which makes y again first. Its dropout may add to dy.
  SwiGlu rebuild{};
};

void run_cpu(const SwiGlu& op);
void run_cuda(const SwiGlu& op, void* stream);
void run_cpu(const SwiGluBackward& op);
void run_cuda(const SwiGluBackward& op, void* stream);

}  // namespace shardvox::kernels
