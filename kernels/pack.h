#pragma once

#include "kernels/kernel.h"

namespace shardvox::kernels {

/// to = from * scale, in another type. The two may be the same buffer, but not partly.
struct Pack {
  Input from;
  Output to;
  std::int64_t count;
  float scale = 1;
};

void run_cpu(const Pack& op);
void run_cuda(const Pack& op, void* stream);

}  // namespace shardvox::kernels
