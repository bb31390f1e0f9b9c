#include "tests/dry_gpu/arithmetic.h"

#include <dlfcn.h>

#include "tests/dry_gpu/gpu.h"

namespace dry_gpu {
namespace {

const Arithmetic* load_module() {
  void* module = dlopen(DRY_GPU_ARITHMETIC_MODULE, RTLD_NOW);
  if (module == nullptr) fault(dlerror());
  const auto start = reinterpret_cast<decltype(&dry_gpu_start_computing)>(
      dlsym(module, "dry_gpu_start_computing"));
  return start();
}

}  // namespace

const Arithmetic& arithmetic() {
  static const Arithmetic* const loaded = load_module();
  return *loaded;
}

OpenOperators& open_operators() {
  thread_local OpenOperators open;
  return open;
}

}  // namespace dry_gpu
