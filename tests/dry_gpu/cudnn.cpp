// cuDNN's graph interface, as LibTorch's convolutions use it. Every graph gets one plan that needs
// no workspace. Only the first byte of each tensor is checked, as a read.
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include "tests/dry_gpu/gpu.h"

using namespace dry_gpu;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

struct Descriptor {
  std::vector<Access> tensors;  ///< of a variant pack
};

}  // namespace

size_t cudnnGetVersion() {
  return CUDNN_VERSION;
}

size_t cudnnGetCudartVersion() {
  return CUDART_VERSION;
}

const char* cudnnGetErrorString(cudnnStatus_t) {
  return "the dry GPU failed a launch";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  use_device("cudnnCreate");
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = reinterpret_cast<cudnnBackendDescriptor_t>(new Descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete reinterpret_cast<Descriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t count,
                                       const void* values) {
  if (name != CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS) return CUDNN_STATUS_SUCCESS;
  for (const void* tensor : std::span(static_cast<const void* const*>(values), count))
    reinterpret_cast<Descriptor*>(descriptor)->tensors.push_back(reads(tensor, 1));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted,
                                       int64_t* found, void* values) {
  const bool is_knob =
      name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES || name == CUDNN_ATTR_ENGINE_KNOB_INFO;
  const bool has_one =
      type == CUDNN_TYPE_INT64 || (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && !is_knob);
  if (found != nullptr) *found = has_one ? 1 : 0;
  if (type == CUDNN_TYPE_INT64 && wanted > 0 && values != nullptr)
    *static_cast<int64_t*>(values) = 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t,
                                  cudnnBackendDescriptor_t pack) {
  const bool launched =
      submit({"a convolution", handle->stream, reinterpret_cast<Descriptor*>(pack)->tensors});
  return launched ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}
