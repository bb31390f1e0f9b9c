// Shardvox's own kernels, from their .cu sources under the shim. They are private to their files,
// so this one includes them all.
#include <map>
#include <mutex>

#include "kernels/adamw_cuda.cu"
#include "kernels/bias_cuda.cu"
#include "kernels/cached_attention_cuda.cu"
#include "kernels/dropout_cuda.cu"
#include "kernels/norm_cuda.cu"
#include "kernels/pack_cuda.cu"
#include "kernels/quantise_cuda.cu"
#include "kernels/rope_cuda.cu"
#include "kernels/softmax_slice_cuda.cu"
#include "kernels/squared_norm_cuda.cu"
#include "kernels/sum_chunks_cuda.cu"
#include "kernels/sum_rows_cuda.cu"
#include "kernels/swiglu_cuda.cu"
#include "tests/dry_gpu/computing/module.h"
#include "tests/dry_gpu/gpu.h"

namespace dry_gpu {
namespace {

using namespace shardvox::kernels;

/// Takes a launch's arguments, as pointers to each.
using HostKernel = std::function<void(void**)>;

template <class... Args>
HostKernel on_host(void (*kernel)(Args...)) {
  return [kernel](void** arguments) {
    [&]<std::size_t... kPlace>(std::index_sequence<kPlace...>) {
      kernel(*static_cast<Args*>(arguments[kPlace])...);
    }(std::index_sequence_for<Args...>());
  };
}

#define KERNEL(name) {#name, on_host(name)}
#define NARROW_AND_WIDE(name) \
  KERNEL(name<1>), KERNEL(name<8>)  // NOLINT(bugprone-macro-parentheses)

const HostKernel& find_kernel(std::string_view demangled) {
  static const std::map<std::string_view, HostKernel> kernels{
      KERNEL(adamw_kernel),
      KERNEL(pack_kernel),
      KERNEL(sum_chunks_kernel),
      KERNEL(total_kernel),
      NARROW_AND_WIDE(fill_bias_kernel),
      NARROW_AND_WIDE(bias_gelu_kernel),
      NARROW_AND_WIDE(bias_gelu_backward_kernel),
      NARROW_AND_WIDE(cached_attention_kernel),
      NARROW_AND_WIDE(dequantise_kernel),
      NARROW_AND_WIDE(dropout_kernel),
      NARROW_AND_WIDE(norm_kernel),
      NARROW_AND_WIDE(norm_dweight_kernel),
      NARROW_AND_WIDE(norm_dx_kernel),
      NARROW_AND_WIDE(qk_norm_dweight_kernel),
      NARROW_AND_WIDE(qk_rope_kernel),
      NARROW_AND_WIDE(qk_rope_backward_kernel),
      NARROW_AND_WIDE(quantise_kernel),
      NARROW_AND_WIDE(softmax_slice_kernel),
      NARROW_AND_WIDE(softmax_slice_backward_kernel),
      NARROW_AND_WIDE(sum_rows_kernel),
      NARROW_AND_WIDE(sum_rows_in_parts_kernel),
      NARROW_AND_WIDE(swiglu_kernel),
      NARROW_AND_WIDE(swiglu_backward_kernel),
  };
  const std::string_view qualified = demangled.substr(0, demangled.find("(shardvox::"));
  const auto found = kernels.find(qualified.substr(qualified.rfind(':') + 1));
  if (found == kernels.end()) fault(fmt::format("{} lacks {}", __FILE__, demangled));
  return found->second;
}

}  // namespace

void run_kernel(std::string_view name, unsigned blocks, unsigned threads, void** arguments) {
  static std::mutex mutex;  // the shim has one grid
  const std::scoped_lock lock(mutex);
  const HostKernel& kernel = find_kernel(name);
  if (const char* failure = shim::run_grid(blocks, threads, [&] { kernel(arguments); }))
    fault(fmt::format("in {}, {}", name, failure));
}

}  // namespace dry_gpu
