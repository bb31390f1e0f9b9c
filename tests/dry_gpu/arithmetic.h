// What makes the dry GPU compute. It needs LibTorch, so it is a module of its own, which is loaded
// when a process first uses its GPU.
#pragma once

#include <string_view>

#include "tests/dry_gpu/product.h"

namespace dry_gpu {

struct Arithmetic {
  /// Runs one of Shardvox's kernels, by its demangled name.
  void (*run_kernel)(std::string_view name, unsigned blocks, unsigned threads, void** arguments);
  void (*multiply)(const Product& product);
};

const Arithmetic& arithmetic();

/// The kernels of LibTorch, cuDNN and cuFFT cannot run here. The operator that launched one is
/// computed on the CPU when it returns, and until then this thread's other launches do nothing.
struct OpenOperators {
  int depth = 0;
  std::string_view uncomputed;  ///< the first such launch; empty if there is none
};

/// The calling thread's.
OpenOperators& open_operators();

}  // namespace dry_gpu

/// The module's entry point. It also takes over LibTorch's CUDA operators.
extern "C" const dry_gpu::Arithmetic* dry_gpu_start_computing();
