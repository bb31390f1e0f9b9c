// cuBLAS and cuBLASLt. Their matrices are column-major.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>

#include "tests/dry_gpu/arithmetic.h"
#include "tests/dry_gpu/gpu.h"

using namespace dry_gpu;
using std::int64_t;

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace {

int64_t size_of(cudaDataType type) {
  if (type == CUDA_R_64F) return sizeof(double);
  return type == CUDA_R_32F ? sizeof(float) : sizeof(__half);
}

/// From the first byte of a batch of matrices to the last.
int64_t bytes_of(const Matrix& matrix, int batches) {
  if (matrix.leading < std::max<int64_t>(1, matrix.rows))
    fault(fmt::format("a bad leading dimension: {} for a matrix of {} rows", matrix.leading,
                      matrix.rows));
  if (matrix.rows * matrix.columns * batches == 0) return 0;
  const int64_t last_column =
      (batches - 1) * matrix.batch_stride + (matrix.columns - 1) * matrix.leading;
  return size_of(matrix.type) * (last_column + matrix.rows);
}

/// An operand that is [rows, columns] once `operation` has been applied.
Matrix operand(cublasOperation_t operation, Matrix used) {
  used.transposed = operation != CUBLAS_OP_N;
  if (used.transposed) std::swap(used.rows, used.columns);
  return used;
}

/// Alpha or beta, which have the type of the sums.
double factor(const void* value, cublasComputeType_t sums) {
  if (sums == CUBLAS_COMPUTE_16F) fault("a product that sums in fp16 is not modelled");
  return sums == CUBLAS_COMPUTE_64F ? *static_cast<const double*>(value)
                                    : *static_cast<const float*>(value);
}

cublasStatus_t multiply(cudaStream_t stream, const Product& product) {
  constexpr int kFirstWithBf16 = 80;
  const Matrix& a = product.a;
  const Matrix& c = product.c;
  if (a.type == CUDA_R_16BF && options().sm < kFirstWithBf16)
    fault("a product in bf16 needs sm_80");
  const int batches = product.batches;
  const int64_t depth = a.transposed ? a.rows : a.columns;
  const int64_t bias_bytes = product.bias == nullptr ? 0 : c.rows * size_of(c.type);
  const bool launched =
      submit({.name = "a matrix product",
              .stream = stream,
              .accesses = {reads(a.data, bytes_of(a, batches)),
                           reads(product.b.data, bytes_of(product.b, batches)),
                           writes(c.data, bytes_of(c, batches)), reads(product.bias, bias_bytes)},
              .flop = 2 * static_cast<double>(c.rows * c.columns * depth * batches),
              .compute = [&product] { arithmetic().multiply(product); }});
  return launched ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

/// What cuBLASLt's opaque descriptor of a product stands for here.
struct LtProduct {
  cublasComputeType_t sums;
  cublasOperation_t a_operation = CUBLAS_OP_N;
  cublasOperation_t b_operation = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

Matrix with_data(cublasLtMatrixLayout_t layout, const void* data,
                 cublasOperation_t operation = CUBLAS_OP_N) {
  Matrix matrix = *reinterpret_cast<const Matrix*>(layout);
  matrix.data = data;
  matrix.transposed = operation != CUBLAS_OP_N;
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

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->math = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  *mode = handle->math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long a_stride, const void* b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches, cublasComputeType_t sums,
                                          cublasGemmAlgo_t) {
  return multiply(handle->stream, {.a = operand(a_operation, {a, a_type, m, k, lda, a_stride}),
                                   .b = operand(b_operation, {b, b_type, k, n, ldb, b_stride}),
                                   .c = {c, c_type, m, n, ldc, c_stride},
                                   .alpha = factor(alpha, sums),
                                   .beta = factor(beta, sums),
                                   .batches = batches});
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t sums,
                            cublasGemmAlgo_t algorithm) {
  const bool sums_in_fp32 = (static_cast<unsigned>(handle->math) &
                             unsigned{CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION}) != 0;
  if (size_of(c_type) < size_of(CUDA_R_32F) && !sums_in_fp32) gpu().narrow_sums += 1;
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type,
                                    lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, sums,
                                    algorithm);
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

// The tests' references are in fp64.
cublasStatus_t cublasDgemmStridedBatched(cublasHandle_t handle, cublasOperation_t a_operation,
                                         cublasOperation_t b_operation, int m, int n, int k,
                                         const double* alpha, const double* a, int lda,
                                         long long a_stride, const double* b, int ldb,
                                         long long b_stride, const double* beta, double* c, int ldc,
                                         long long c_stride, int batches) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, CUDA_R_64F,
                                    lda, a_stride, b, CUDA_R_64F, ldb, b_stride, beta, c,
                                    CUDA_R_64F, ldc, c_stride, batches, CUBLAS_COMPUTE_64F,
                                    CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasDgemm(cublasHandle_t handle, cublasOperation_t a_operation,
                           cublasOperation_t b_operation, int m, int n, int k, const double* alpha,
                           const double* a, int lda, const double* b, int ldb, const double* beta,
                           double* c, int ldc) {
  return cublasDgemmStridedBatched(handle, a_operation, b_operation, m, n, k, alpha, a, lda, 0, b,
                                   ldb, 0, beta, c, ldc, 0, 1);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t sums,
                                        cudaDataType) {
  *product = reinterpret_cast<cublasLtMatmulDesc_t>(new LtProduct{sums});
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
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB)
    product.b_operation = *static_cast<const cublasOperation_t*>(value);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE)
    product.epilogue = *static_cast<const cublasLtEpilogue_t*>(value);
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

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t descriptor, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a_layout,
                              const void* b_data, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c_data, cublasLtMatrixLayout_t, void* d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*,
                              size_t, cudaStream_t stream) {
  if (c_data != d_data) fault("only a cuBLASLt product that adds onto its own output is modelled");
  const LtProduct& product = *reinterpret_cast<const LtProduct*>(descriptor);
  const bool adds_bias = product.epilogue == CUBLASLT_EPILOGUE_BIAS;
  if (!adds_bias && product.epilogue != CUBLASLT_EPILOGUE_DEFAULT)
    fault("of cuBLASLt's epilogues, only the bias is modelled");
  return multiply(stream, {.a = with_data(a_layout, a_data, product.a_operation),
                           .b = with_data(b_layout, b_data, product.b_operation),
                           .c = with_data(d_layout, d_data),
                           .alpha = factor(alpha, product.sums),
                           .beta = factor(beta, product.sums),
                           .bias = adds_bias ? product.bias : nullptr});
}
