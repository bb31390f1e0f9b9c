#include "engine/device/cuda.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

namespace shardvox::device::cuda {
namespace {

class CudaEvent final : public EventState {
 public:
  explicit CudaEvent(cudaStream_t stream) {
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    C10_CUDA_CHECK(cudaEventRecord(event_, stream));
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }  // CUDA keeps it while a stream waits on it
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  void synchronize() override { C10_CUDA_CHECK(cudaEventSynchronize(event_)); }
  void* cuda_handle() const override { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(c10::cuda::CUDAStream stream) : stream_(stream) {}

  void enqueue(Task task) override { task({true, stream_.stream()}); }
  Event record() override { return std::make_shared<CudaEvent>(stream_.stream()); }
  void wait(const Event& event) override {
    if (!event || event->cuda_handle() == nullptr) return synchronize(event);
    C10_CUDA_CHECK(
        cudaStreamWaitEvent(stream_.stream(), static_cast<cudaEvent_t>(event->cuda_handle()), 0));
  }

 private:
  c10::cuda::CUDAStream stream_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(c10::DeviceIndex index)
      : index_(index), compute_(c10::cuda::getCurrentCUDAStream(index)) {}

  at::Device torch() const override { return {at::kCUDA, index_}; }
  Stream& compute() override { return compute_; }

  std::string name() const override {
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index_));
    return static_cast<const char*>(properties.name);
  }

  int64_t peak_memory_bytes() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).allocated_bytes[0].peak;
  }

 private:
  c10::DeviceIndex index_;
  CudaStream compute_;
};

}  // namespace

int count(std::string& reason) {
  int visible = 0;
  const cudaError_t status = cudaGetDeviceCount(&visible);
  if (status == cudaSuccess && visible > 0) return visible;
  reason = fmt::format("no GPU is usable (CUDA says: {})", cudaGetErrorString(status));
  return 0;
}

std::unique_ptr<Device> open(int index) {
  // LibTorch's CUDA operators register themselves as they load. Loading them only here spares
  // every CPU run their start-up time and memory.
  if (dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw std::runtime_error(fmt::format("cannot load LibTorch's CUDA operators: {}", dlerror()));
  }
  at::globalContext().lazyInitDevice(at::kCUDA);
  // cuDNN's attention builds a plan for each new shape, and every batch has new shapes.
  at::globalContext().setSDPUseCuDNN(false);
  const auto gpu = static_cast<c10::DeviceIndex>(index);
  c10::cuda::set_device(gpu, /*force=*/true);
  return std::make_unique<CudaDevice>(gpu);
}

std::unique_ptr<Stream> make_stream() {
  return std::make_unique<CudaStream>(c10::cuda::getStreamFromPool(/*isHighPriority=*/true));
}

void* current_stream(int index) {
  return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(index)).stream();
}

}  // namespace shardvox::device::cuda
