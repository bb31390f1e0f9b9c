#include "engine/nn/product.h"

#include <ATen/Version.h>

#include "engine/device/device.h"
#include "kernels/pack.h"

namespace at::native {
// LibTorch exports this with no header. It is weak, so a version that lacks it still links.
[[gnu::weak]] void mkldnn_matmul(const Tensor& a, const Tensor& b, const Tensor& out, float keep,
                                 float scale);
}  // namespace at::native

namespace shardvox::nn {
namespace {

/// ATen's fp32 product is MKL's, which leaves AVX-512 unused on a CPU that is not Intel's.
bool onednn_is_faster() {
#ifdef __x86_64__
  static const bool faster = &at::native::mkldnn_matmul != nullptr && !__builtin_cpu_is("intel") &&
                             at::get_cpu_capability() == "AVX512";
  return faster;
#else
  return false;
#endif
}

/// It makes code for each new shape, which only a large product repays.
bool suits_onednn(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b) {
  const auto dense = [](const at::Tensor& matrix) {
    return matrix.is_contiguous() || (matrix.stride(0) == 1 && matrix.stride(1) == matrix.size(0));
  };
  return out.is_cpu() && a.scalar_type() == at::kFloat && onednn_is_faster() &&
         out.numel() * a.size(1) >= 1 << 22 && std::min({a.size(0), a.size(1), b.size(1)}) >= 16 &&
         out.is_contiguous() && dense(a) && dense(b);
}

bool cpu_multiplies_bf16() {
#ifdef __x86_64__
  static const bool able =
      __builtin_cpu_supports("avx512bf16") && at::get_cpu_capability() == "AVX512";
  return able;
#else
  return false;
#endif
}

bool adjoins(const Parameter& before, const Parameter& after) {
  return after.value.storage().is_alias_of(before.value.storage()) &&
         after.value.storage_offset() == before.value.storage_offset() + before.count();
}

}  // namespace

at::ScalarType product_type(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return tensor.is_cuda() || (type == at::kBFloat16 && cpu_multiplies_bf16()) ? type : at::kFloat;
}

at::Tensor cast(const at::Tensor& tensor, at::ScalarType type) {
  if (tensor.scalar_type() == type) return tensor;
  if (!tensor.is_contiguous()) return tensor.to(type);
  at::Tensor result = at::empty(tensor.sizes(), tensor.options().dtype(type));
  kernels::run(kernels::Pack{device::buffer(tensor), device::buffer(result), tensor.numel()},
               device::stream_of(tensor));
  return result;
}

void multiply_into(at::Tensor out, double keep, const at::Tensor& a, const at::Tensor& b,
                   double scale) {
  if (out.scalar_type() == at::kFloat && scale == 1 && (keep == 0 || keep == 1) &&
      suits_onednn(out, a, b)) {
    at::native::mkldnn_matmul(a, b, out, static_cast<float>(keep), 1);
  } else if (out.scalar_type() == a.scalar_type()) {
    out.addmm_(a, b, keep, scale);
  } else if (out.is_cuda()) {
    at::addmm_out(out, out, a, b, at::kFloat, keep, scale);  // cuBLAS sums straight into fp32
  } else {
    (keep == 0 ? out.zero_() : out.mul_(keep)).add_(at::mm(a, b), scale);
  }
}

at::Tensor multiply(const at::Tensor& a, const at::Tensor& b, at::ScalarType type) {
  at::Tensor out = at::empty({a.size(0), b.size(1)}, a.options().dtype(type));
  multiply_into(out, 0, a, b);
  return out;
}

std::vector<Stack> Stack::of(const std::vector<Parameter*>& parameters, bool join) {
  std::vector<Stack> stacks;
  const Parameter* before = nullptr;
  int64_t row = 0;
  for (const Parameter* parameter : parameters) {
    if (!join || before == nullptr || !adjoins(*before, *parameter))
      stacks.push_back(Stack(parameter, row));
    stacks.back().rows_ += parameter->shape.front();
    row += parameter->shape.front();
    before = parameter;
  }
  return stacks;
}

at::Tensor Stack::view(const at::Tensor& start) const {
  const int64_t columns = head_->count() / head_->shape.front();
  return start.as_strided({rows_, columns}, {columns, 1});
}

}  // namespace shardvox::nn
