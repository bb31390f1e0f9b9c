// cuBLAS's products, by LibTorch's on the CPU. Sums are fp32 or fp64, and are rounded once.
#include <ATen/ATen.h>

#include <map>

#include "tests/dry_gpu/computing/module.h"

namespace dry_gpu {
namespace {

at::ScalarType type_of(cudaDataType type) {
  static const std::map<cudaDataType, at::ScalarType> types{{CUDA_R_16BF, at::kBFloat16},
                                                            {CUDA_R_16F, at::kHalf},
                                                            {CUDA_R_32F, at::kFloat},
                                                            {CUDA_R_64F, at::kDouble}};
  return types.at(type);
}

/// [batches, rows, columns], as the product uses it.
at::Tensor view_of(const Matrix& matrix, int batches) {
  const at::Tensor stored =
      at::from_blob(const_cast<void*>(matrix.data), {batches, matrix.rows, matrix.columns},
                    {matrix.batch_stride, 1, matrix.leading}, type_of(matrix.type));
  return matrix.transposed ? stored.mT() : stored;
}

}  // namespace

void multiply(const Product& product) {
  const at::AutoDispatchBelowADInplaceOrView no_graph;
  const at::Tensor c = view_of(product.c, product.batches);
  const at::ScalarType wide = at::promote_types(c.scalar_type(), at::kFloat);
  const at::Tensor a = view_of(product.a, product.batches).to(wide);
  const at::Tensor b = view_of(product.b, product.batches).to(wide);
  // Transposed, so that the sum lies in memory as c does.
  const at::Tensor sum = at::bmm(b.mT(), a.mT()).mT();
  sum.mul_(product.alpha);
  if (product.beta != 0) sum.add_(c, product.beta);  // with 0, c may hold anything
  if (product.bias != nullptr)
    sum.add_(at::from_blob(const_cast<void*>(product.bias), {c.size(1), 1}, c.options()));
  c.copy_(sum);
}

}  // namespace dry_gpu
