#include "tests/dry_gpu/computing/module.h"

#include <dlfcn.h>

#include "tests/dry_gpu/gpu.h"

const dry_gpu::Arithmetic* dry_gpu_start_computing() {
  // The operators must be there to be taken over.
  if (dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL) == nullptr) dry_gpu::fault(dlerror());
  dry_gpu::add_attention_references();
  dry_gpu::take_over_operators();
  static constexpr dry_gpu::Arithmetic kArithmetic{dry_gpu::run_kernel, dry_gpu::multiply};
  return &kArithmetic;
}
