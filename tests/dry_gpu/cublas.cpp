// cuBLAS and cuBLASLt. Their matrices are column-major.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>

#include "tests/dry_gpu/gpu.h"

using namespace dry_gpu;
using std::int64_t;

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace {

int64_t size_of(cudaDataType type) {
  return type == CUDA_R_32F ? sizeof(float) : sizeof(__half);
}

/// As it is stored.
struct Matrix {
  const void* data;
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride = 0;

  /// From the first byte of a batch of these to the last.
  int64_t bytes(int batches) const {
    if (leading < std::max<int64_t>(1, rows))
      fault(fmt::format("a bad leading dimension: {} for a matrix of {} rows", leading, rows));
    if (rows * columns * batches == 0) return 0;
    return size_of(type) * ((batches - 1) * batch_stride + (columns - 1) * leading + rows);
  }
};

/// An operand that is [rows, columns] once `operation` has been applied.
Matrix operand(cublasOperation_t operation, Matrix used) {
  if (operation != CUBLAS_OP_N) std::swap(used.rows, used.columns);
  return used;
}

cublasStatus_t multiply(cudaStream_t stream, const Matrix& a, const Matrix& b, const Matrix& c,
                        int64_t depth, int batches, Access bias = {}) {
  const bool launched =
      submit({.name = "a matrix product",
              .stream = stream,
              .accesses = {reads(a.data, a.bytes(batches)), reads(b.data, b.bytes(batches)),
                           writes(c.data, c.bytes(batches)), bias},
              .flop = 2 * static_cast<double>(c.rows * c.columns * depth * batches)});
  return launched ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

/// What cuBLASLt's opaque descriptor of a product stands for here.
struct LtProduct {
  cublasOperation_t a_operation = CUBLAS_OP_N;
  const void* bias = nullptr;
};

Matrix with_data(cublasLtMatrixLayout_t layout, const void* data) {
  Matrix matrix = *reinterpret_cast<const Matrix*>(layout);
  matrix.data = data;
  return matrix;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  use_device("cublasCreate");
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t, cublasMath_t* mode) {
  *mode = CUBLAS_DEFAULT_MATH;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void*, const void* a, cudaDataType a_type, int lda,
                                          long long a_stride, const void* b, cudaDataType b_type,
                                          int ldb, long long b_stride, const void*, void* c,
                                          cudaDataType c_type, int ldc, long long c_stride,
                                          int batches, cublasComputeType_t, cublasGemmAlgo_t) {
  return multiply(handle->stream, operand(a_operation, {a, a_type, m, k, lda, a_stride}),
                  operand(b_operation, {b, b_type, k, n, ldb, b_stride}),
                  {c, c_type, m, n, ldc, c_stride}, k, batches);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void*,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void*, void* c, cudaDataType c_type,
                            int ldc, cublasComputeType_t, cublasGemmAlgo_t) {
  return multiply(handle->stream, operand(a_operation, {a, a_type, m, k, lda}),
                  operand(b_operation, {b, b_type, k, n, ldb}), {c, c_type, m, n, ldc}, k, 1);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t a_operation,
                                         cublasOperation_t b_operation, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long a_stride, const float* b, int ldb,
                                         long long b_stride, const float* beta, float* c, int ldc,
                                         long long c_stride, int batches) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, CUDA_R_32F,
                                    lda, a_stride, b, CUDA_R_32F, ldb, b_stride, beta, c,
                                    CUDA_R_32F, ldc, c_stride, batches, CUBLAS_COMPUTE_32F,
                                    CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t a_operation,
                           cublasOperation_t b_operation, int m, int n, int k, const float* alpha,
                           const float* a, int lda, const float* b, int ldb, const float* beta,
                           float* c, int ldc) {
  return cublasSgemmStridedBatched(handle, a_operation, b_operation, m, n, k, alpha, a, lda, 0, b,
                                   ldb, 0, beta, c, ldc, 0, 1);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t,
                                        cudaDataType) {
  *product = reinterpret_cast<cublasLtMatmulDesc_t>(new LtProduct);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  delete reinterpret_cast<LtProduct*>(product);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t) {
  LtProduct& product = *reinterpret_cast<LtProduct*>(descriptor);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA)
    product.a_operation = *static_cast<const cublasOperation_t*>(value);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
    product.bias = *static_cast<const void* const*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(new Matrix{
      nullptr, type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete reinterpret_cast<Matrix*>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  *results = {};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t descriptor, const void*,
                              const void* a_data, cublasLtMatrixLayout_t a_layout,
                              const void* b_data, cublasLtMatrixLayout_t b_layout, const void*,
                              const void* c_data, cublasLtMatrixLayout_t, void* d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*,
                              size_t, cudaStream_t stream) {
  if (c_data != d_data) fault("only a cuBLASLt product that adds onto its own output is modelled");
  const LtProduct& product = *reinterpret_cast<const LtProduct*>(descriptor);
  const Matrix a = with_data(a_layout, a_data);
  const Matrix d = with_data(d_layout, d_data);
  const int64_t depth = product.a_operation == CUBLAS_OP_N ? a.columns : a.rows;
  const int64_t bias_bytes = product.bias == nullptr ? 0 : d.rows * size_of(d.type);
  return multiply(stream, a, with_data(b_layout, b_data), d, depth, 1,
                  reads(product.bias, bias_bytes));
}
