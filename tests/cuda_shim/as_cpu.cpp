// Takes the place of the CPU kernels, so that the usual tests reach the CUDA ones.
#include <algorithm>

#include "kernels/adamw.h"
#include "kernels/bias.h"
#include "kernels/cached_attention.h"
#include "kernels/cpu.h"
#include "kernels/dropout.h"
#include "kernels/norm.h"
#include "kernels/pack.h"
#include "kernels/quantise.h"
#include "kernels/rope.h"
#include "kernels/softmax_slice.h"
#include "kernels/sum_chunks.h"
#include "kernels/sum_rows.h"
#include "kernels/swiglu.h"

namespace shardvox::kernels {

std::vector<std::string> instruction_sets() {
  return {"CudaOnHost"};
}
bool use_instruction_set(std::string_view /*name*/) {
  return true;
}
void set_threads(int /*count*/) {}
void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t, std::int64_t)>& body) {
  for (std::int64_t at = 0; at < count; at += grain) body(at, std::min(count, at + grain));
}

// clang-format off
void run_cpu(const AdamW& op) { run_cuda(op, nullptr); }
void run_cpu(const FillBias& op) { run_cuda(op, nullptr); }
void run_cpu(const BiasGelu& op) { run_cuda(op, nullptr); }
void run_cpu(const BiasGeluBackward& op) { run_cuda(op, nullptr); }
void run_cpu(const CachedAttention& op) { run_cuda(op, nullptr); }
void run_cpu(const Dequantise& op) { run_cuda(op, nullptr); }
void run_cpu(const MultiDropout& op) { run_cuda(op, nullptr); }
void run_cpu(const Norm& op) { run_cuda(op, nullptr); }
void run_cpu(const NormBackward& op) { run_cuda(op, nullptr); }
void run_cpu(const Pack& op) { run_cuda(op, nullptr); }
void run_cpu(const QkRope& op) { run_cuda(op, nullptr); }
void run_cpu(const QkRopeBackward& op) { run_cuda(op, nullptr); }
void run_cpu(const Quantise& op) { run_cuda(op, nullptr); }
void run_cpu(const SoftmaxSlice& op) { run_cuda(op, nullptr); }
void run_cpu(const SoftmaxSliceBackward& op) { run_cuda(op, nullptr); }
void run_cpu(const SumChunks& op) { run_cuda(op, nullptr); }
void run_cpu(const SumRows& op) { run_cuda(op, nullptr); }
void run_cpu(const SwiGlu& op) { run_cuda(op, nullptr); }
void run_cpu(const SwiGluBackward& op) { run_cuda(op, nullptr); }
void run_cpu(const TotalSquares& op) { run_cuda(op, nullptr); }
// clang-format on

}  // namespace shardvox::kernels
