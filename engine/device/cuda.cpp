#include "engine/device/cuda.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <climits>
#include <thread>

namespace shardvox::device::cuda {
namespace {

int attribute(cudaDeviceAttr name, int index) {
  int value = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, name, index));
  return value;
}

/// As 75 for sm_75.
int architecture(int index) {
  constexpr int kMinorVersions = 10;
  return attribute(cudaDevAttrComputeCapabilityMajor, index) * kMinorVersions +
         attribute(cudaDevAttrComputeCapabilityMinor, index);
}

/// A multiprocessor's dense 16-bit FLOP in a cycle. The largest chips have wider tensor cores.
double flop_per_cycle(int sm) {
  constexpr double kUsual = 1024;
  const std::map<int, double> largest{{80, 2048}, {90, 4096}, {100, 8192}, {103, 8192}};
  return largest.contains(sm) ? largest.at(sm) : kUsual;
}

class CudaEvent final : public EventState {
 public:
  explicit CudaEvent(cudaStream_t stream, unsigned flags = cudaEventDisableTiming) {
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event_, flags));
    C10_CUDA_CHECK(cudaEventRecord(event_, stream));
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }  // CUDA keeps it while a stream waits on it
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  void synchronize() override { C10_CUDA_CHECK(cudaEventSynchronize(event_)); }
  bool synchronize_for(std::chrono::milliseconds most) override {
    const auto deadline = std::chrono::steady_clock::now() + most;
    cudaError_t status = cudaSuccess;
    while ((status = cudaEventQuery(event_)) == cudaErrorNotReady) {
      cudaGetLastError();  // "not ready" must not be taken for a later launch's error
      if (std::chrono::steady_clock::now() >= deadline) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    C10_CUDA_CHECK(status);
    return true;
  }
  void* cuda_handle() const override { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(c10::cuda::CUDAStream stream) : stream_(stream) {}

  void enqueue(Task task) override { task({true, stream_.stream()}); }
  Event record() override { return std::make_shared<CudaEvent>(stream_.stream()); }
  void wait(const Event& event, Site /*site*/) override {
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
      : index_(index), compute_(c10::cuda::getCurrentCUDAStream(index)) {
    // That thread destroys events, which would otherwise open a context on GPU 0.
    Device::io().enqueue([index](kernels::Stream) { C10_CUDA_CHECK(cudaSetDevice(index)); });
  }

  at::Tensor host_bytes(int64_t count) const override {
    void* memory = nullptr;
    const cudaError_t status =
        cudaHostAlloc(&memory, std::max<int64_t>(count, 1), cudaHostAllocDefault);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // a caller may go on without, and a later launch must not inherit this
      throw std::bad_alloc();
    }
    C10_CUDA_CHECK(status);
    return at::from_blob(memory, {count}, [](void* own) { cudaFreeHost(own); }, at::kByte);
  }

  at::Device torch() const override { return {at::kCUDA, index_}; }
  Stream& compute() override { return compute_; }

  std::string name() const override {
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index_));
    return static_cast<const char*>(properties.name);
  }

  int64_t memory_limit_bytes() const override {
    std::size_t unused = 0;
    std::size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&unused, &total));
    return static_cast<int64_t>(total);
  }
  int64_t available_memory_bytes() const override {
    std::size_t unused = 0;
    std::size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&unused, &total));
    const auto statistics = c10::cuda::CUDACachingAllocator::getDeviceStats(index_);
    return static_cast<int64_t>(unused) + statistics.reserved_bytes[0].current;
  }
  bool has_bf16() const override { return is_ampere_or_later(index_); }
  double peak_flops() const override {
    constexpr double kHertzInKilohertz = 1e3;
    const double cycles_per_second = kHertzInKilohertz * attribute(cudaDevAttrClockRate, index_);
    return attribute(cudaDevAttrMultiProcessorCount, index_) * cycles_per_second *
           flop_per_cycle(architecture(index_));
  }
  int64_t peak_memory_bytes() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).allocated_bytes[0].peak;
  }

 private:
  c10::DeviceIndex index_;
  CudaStream compute_;
};

/// CUDA writes 13.0 as 13000.
std::string version_text(int version) {
  constexpr int kMajor = 1000;
  constexpr int kMinor = 10;
  return fmt::format("{}.{}", version / kMajor, version % kMajor / kMinor);
}

/// The newest CUDA that the driver supports; 0 with no driver.
int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

std::string explain(cudaError_t status) {
  // A driver serves every minor version of a CUDA. These are the first for CUDA 13 and 12.
  constexpr int kOldestDriver = CUDART_VERSION >= 13000 ? 580 : 525;
  if (status != cudaErrorInsufficientDriver)
    return fmt::format("no GPU is usable (CUDA says: {})", cudaGetErrorString(status));
  if (driver_version() == 0) return "no GPU is usable (there is no NVIDIA driver)";
  return fmt::format(
      "the NVIDIA driver is too old: it supports CUDA {}, and this build's CUDA {} needs driver {} "
      "or later",
      version_text(driver_version()), version_text(CUDART_VERSION), kOldestDriver);
}

void check_architecture(int index) {
  constexpr int kOldest = 75;  // CUDA 13 has nothing older
  if (architecture(index) >= kOldest) return;
  cudaDeviceProp gpu{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&gpu, index));
  throw InputError(
      "GPU {} ({}) is sm_{}, and Shardvox needs sm_{} or later, such as a T4 or an RTX 2060. Use "
      "another GPU, or set device=cpu",
      index, static_cast<const char*>(gpu.name), architecture(index), kOldest);
}

/// cuDNN compiles some kernels with NVRTC, which opens its builtins by name and in PyTorch's wheel
/// has no search path. So both are loaded from beside cuBLAS, as `import torch` loads them.
void load_nvrtc() {
  constexpr int kMajor = 1000;
  const std::string name = fmt::format("libcublasLt.so.{}", CUDART_VERSION / kMajor);
  void* cublas = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  std::array<char, PATH_MAX> folder{};
  if (cublas == nullptr || dlinfo(cublas, RTLD_DI_ORIGIN, folder.data()) != 0) return;
  for (const fs::path& file : fs::directory_iterator(folder.data())) {
    const std::string own = file.filename();
    if (own.starts_with("libnvrtc.so.") || own.starts_with("libnvrtc-builtins.so."))
      dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL);
  }
}

}  // namespace

int count(std::string& reason) {
  int visible = 0;
  const cudaError_t status = cudaGetDeviceCount(&visible);
  if (status == cudaSuccess && visible > 0) return visible;
  reason = explain(status);
  return 0;
}

bool driver_is_unusable() {
  // A driver that is too old is reported even when the user has hidden every GPU.
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  if (chosen != nullptr && (*chosen == '\0' || *chosen == '-')) return false;
  int visible = 0;
  const cudaError_t status = cudaGetDeviceCount(&visible);
  return status != cudaSuccess && status != cudaErrorNoDevice && status != cudaErrorStubLibrary &&
         driver_version() > 0;
}

bool is_ampere_or_later(int index) {
  constexpr int kAmpere = 80;
  return architecture(index) >= kAmpere;
}

Event record_time(Stream& stream) {
  Event event;
  stream.enqueue([&event](kernels::Stream on) {  // a CUDA stream calls this at once
    event = std::make_shared<CudaEvent>(static_cast<cudaStream_t>(on.handle), cudaEventDefault);
  });
  return event;
}

double seconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, static_cast<cudaEvent_t>(start->cuda_handle()),
                                      static_cast<cudaEvent_t>(end->cuda_handle())));
  return std::chrono::duration<double>(std::chrono::duration<float, std::milli>(milliseconds))
      .count();
}

std::unique_ptr<Device> open(int index) {
  check_architecture(index);
  // LibTorch's CUDA operators register themselves as they load. Loading them only here spares
  // every CPU run their start-up time and memory.
  if (dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw std::runtime_error(fmt::format("cannot load LibTorch's CUDA operators: {}", dlerror()));
  }
  load_nvrtc();
  at::globalContext().lazyInitDevice(at::kCUDA);
  // cuBLAS would otherwise be free to sum the parts of a split product in 16 bits.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
  // cuDNN's attention builds a plan for each new shape, and every batch has new shapes.
  at::globalContext().setSDPUseCuDNN(false);
  const auto gpu = static_cast<c10::DeviceIndex>(index);
  c10::cuda::set_device(gpu, /*force=*/true);
  return std::make_unique<CudaDevice>(gpu);
}

void copy(void* to, const void* from, int64_t bytes, void* stream) {
  C10_CUDA_CHECK(
      cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
}

void copy_aside(int index, const std::function<void()>& work) {
  // One for the process, since LibTorch caches freed memory by stream.
  static const c10::cuda::CUDAStream stream =
      c10::cuda::getStreamFromPool(/*isHighPriority=*/false, static_cast<c10::DeviceIndex>(index));
  const c10::cuda::CUDAStreamGuard guard(stream);
  work();
  stream.synchronize();
}

std::unique_ptr<Stream> make_stream() {
  return std::make_unique<CudaStream>(c10::cuda::getStreamFromPool(/*isHighPriority=*/true));
}

void* current_stream(int index) {
  return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(index)).stream();
}

}  // namespace shardvox::device::cuda
