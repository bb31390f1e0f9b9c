#include "engine/nn/product.h"

#include <ATen/Version.h>

#include "engine/device/device.h"
#include "engine/nn/rehearsal.h"
#include "kernels/few_rows.h"
#include "kernels/pack.h"
#include "kernels/product.h"

namespace shardvox::nn {
namespace {

/// ATen's fp32 product is MKL's, which runs far below the peak on a CPU that is not Intel's.
bool own_product_is_faster() {
#ifdef __x86_64__
  static const bool faster = !__builtin_cpu_is("intel") && __builtin_cpu_supports("avx2");
  return faster;
#else
  return false;
#endif
}

bool suits_few_rows_kernel(const at::Tensor& out, const at::Tensor& x, const at::Tensor& weight) {
#ifdef __x86_64__
  static const bool has_vectors = __builtin_cpu_supports("avx2");
#else
  constexpr bool has_vectors = false;
#endif
  return has_vectors && !is_gpu(x.device()) && x.scalar_type() == at::kFloat &&
         x.size(0) <= kernels::FewRowsProduct::kMostRows && x.is_contiguous() &&
         weight.is_contiguous() && out.stride(1) == 1;
}

std::optional<kernels::MatrixStrides> layout_of(const at::Tensor& matrix) {
  if (matrix.stride(1) == 1) return kernels::MatrixStrides{matrix.stride(0)};
  if (matrix.stride(0) == 1) return kernels::MatrixStrides{matrix.stride(1), true};
  return std::nullopt;
}

bool multiply_by_kernel(const at::Tensor& out, double keep, const at::Tensor& a,
                        const at::Tensor& b, double scale) {
  if (a.scalar_type() != at::kFloat || !own_product_is_faster()) return false;
  const auto a_layout = layout_of(a);
  const auto b_layout = layout_of(b);
  if (!a_layout || !b_layout || out.stride(1) != 1) return false;
  TORCH_CHECK(a.size(1) == b.size(0) && out.size(0) == a.size(0) && out.size(1) == b.size(1),
              "the shapes ", a.sizes(), " and ", b.sizes(), " do not multiply to ", out.sizes());
  kernels::run_cpu(kernels::Product{a.const_data_ptr<float>(), *a_layout, b.const_data_ptr<float>(),
                                    *b_layout, out.data_ptr<float>(), out.stride(0), a.size(0),
                                    b.size(1), a.size(1), static_cast<float>(keep),
                                    static_cast<float>(scale)});
  return true;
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

void multiply_on_gpu(at::Tensor& out, double keep, const at::Tensor& a, const at::Tensor& b,
                     double scale) {
  const bool batched = out.dim() == 3;
  // ATen takes a single row for a bias and goes to cuBLASLt, with a leading dimension that may be
  // too small for it.
  if (!batched && out.size(0) == 1) {
    at::Tensor batch = out.unsqueeze(0);
    return multiply_on_gpu(batch, keep, a.unsqueeze(0), b.unsqueeze(0), scale);
  }
  if (out.scalar_type() == a.scalar_type()) {
    batched ? out.baddbmm_(a, b, keep, scale) : out.addmm_(a, b, keep, scale);
  } else if (batched) {  // cuBLAS sums straight into fp32
    at::baddbmm_out(out, out, a, b, at::kFloat, keep, scale);
  } else {
    at::addmm_out(out, out, a, b, at::kFloat, keep, scale);
  }
}

void multiply_on_cpu(const at::Tensor& out, double keep, const at::Tensor& a, const at::Tensor& b,
                     double scale) {
  if (multiply_by_kernel(out, keep, a, b, scale)) return;
  if (out.scalar_type() == a.scalar_type()) {
    out.addmm_(a, b, keep, scale);
  } else {
    (keep == 0 ? out.zero_() : out.mul_(keep)).add_(at::mm(a, b), scale);
  }
}

void count_product(const at::Tensor& out, const at::Tensor& left) {
  Rehearsal::count({.product_flop = static_cast<double>(2 * out.numel() * left.size(-1))});
}

}  // namespace

at::ScalarType product_type(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  const bool has_instructions =
      is_gpu(tensor.device()) || (type == at::kBFloat16 && cpu_multiplies_bf16());
  return has_instructions ? type : at::kFloat;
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
  if (out.is_meta()) return count_product(out, a);
  if (out.is_cuda()) return multiply_on_gpu(out, keep, a, b, scale);
  if (out.dim() == 2) return multiply_on_cpu(out, keep, a, b, scale);
  for (int64_t i = 0; i < out.size(0); ++i) multiply_on_cpu(out[i], keep, a[i], b[i], scale);
}

void multiply_by_weight(const at::Tensor& out, double keep, const at::Tensor& x,
                        const at::Tensor& weight) {
  if (!suits_few_rows_kernel(out, x, weight))
    return multiply_into(out, keep, x, cast(weight, x.scalar_type()).t());
  TORCH_CHECK(
      x.size(1) == weight.size(1) && out.size(0) == x.size(0) && out.size(1) == weight.size(0),
      "the shapes ", x.sizes(), " and ", weight.sizes(), " do not multiply to ", out.sizes());
  if (out.is_meta()) return count_product(out, x);
  kernels::run_cpu(kernels::FewRowsProduct{.x = device::floats(x),
                                           .weights = device::buffer(weight),
                                           .out = device::floats(out),
                                           .out_stride = out.stride(0),
                                           .rows = x.size(0),
                                           .columns = weight.size(0),
                                           .depth = x.size(1),
                                           .keep = static_cast<float>(keep)});
}

at::Tensor multiply(const at::Tensor& a, const at::Tensor& b, at::ScalarType type) {
  at::Tensor out = at::empty({a.size(0), b.size(1)}, a.options().dtype(type));
  multiply_into(out, 0, a, b);
  return out;
}

bool adjoins(const Parameter& before, const Parameter& after) {
  return after.value.storage().is_alias_of(before.value.storage()) &&
         after.value.storage_offset() == before.value.storage_offset() + before.count();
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
