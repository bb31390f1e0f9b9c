// cuFFT. Only the first byte of a transform's input and output is checked.
#include <cufftXt.h>

#include "tests/dry_gpu/gpu.h"

using namespace dry_gpu;

namespace {
// LibTorch sets a plan's stream right before each transform.
thread_local cudaStream_t next_stream = nullptr;
}  // namespace

cufftResult cufftCreate(cufftHandle* plan) {
  *plan = 1;
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle) {
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle, int) {
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle, void*) {
  return CUFFT_SUCCESS;
}

cufftResult cufftXtMakePlanMany(cufftHandle, int, long long*, long long*, long long, long long,
                                cudaDataType, long long*, long long, long long, cudaDataType,
                                long long, size_t* workspace, cudaDataType) {
  use_device("a cuFFT plan");
  *workspace = 0;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle, cudaStream_t stream) {
  next_stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftXtExec(cufftHandle, void* input, void* output, int) {
  const bool launched = submit({"a transform", next_stream, {reads(input, 1), writes(output, 1)}});
  return launched ? CUFFT_SUCCESS : CUFFT_EXEC_FAILED;
}
