// CUDA's runtime, and the two calls that LibTorch makes to the driver.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cxxabi.h>

#include <cstring>
#include <memory>
#include <unordered_map>
#include <utility>

#include "tests/dry_gpu/arithmetic.h"
#include "tests/dry_gpu/gpu.h"
#include "tests/dry_gpu/own_kernels.h"

using namespace dry_gpu;

struct CUevent_st {
  bool timed;
  Clock point;
  float milliseconds = 0;
  bool queried = false;
};

namespace {

constexpr int kMostThreads = 1024;
constexpr int kKilohertz = 1830000;

thread_local cudaError_t last_error = cudaSuccess;

cudaError_t failed(cudaError_t error) {
  last_error = error;
  return error;
}

/// Those of an H100, but for its architecture.
cudaDeviceProp make_properties() {
  constexpr int kKiB = 1024;
  const int sm = options().sm;
  const std::map<int, int> shared_kib{{75, 64}, {80, 163}, {90, 227}, {100, 227}};
  cudaDeviceProp p{};
  std::strcpy(p.name, "dry GPU");
  p.major = sm / 10;
  p.minor = sm % 10;
  p.multiProcessorCount = 132;
  p.warpSize = 32;
  p.totalGlobalMem = Memory::limit(Place::device);
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = kMostThreads;
  p.maxThreadsDim[2] = 64;
  p.maxThreadsPerMultiProcessor = 2 * kMostThreads;
  p.maxBlocksPerMultiProcessor = 32;
  p.maxGridSize[0] = INT32_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = UINT16_MAX;
  p.regsPerBlock = p.regsPerMultiprocessor = 64 * kKiB;
  p.sharedMemPerBlock = 48 * kKiB;
  p.sharedMemPerBlockOptin = kKiB * (shared_kib.contains(sm) ? shared_kib.at(sm) : 99);
  p.sharedMemPerMultiprocessor = p.sharedMemPerBlockOptin;
  return p;
}

const cudaDeviceProp& properties() {
  static const cudaDeviceProp made = make_properties();
  return made;
}

struct Kernel {
  const char* symbol;
  // These are made at the first launch.
  std::string name;
  AccessReader read_accesses;  ///< only for one of Shardvox's own
  bool ends_step = false;
};

/// By the address of its host function. It is used with the GPU's mutex held.
std::unordered_map<const void*, Kernel>& kernels() {
  static auto& registered = *new std::unordered_map<const void*, Kernel>;
  return registered;
}

const Kernel& kernel_at(const void* function) {
  const std::scoped_lock lock(gpu().mutex);
  Kernel& kernel = kernels().at(function);
  if (kernel.name.empty()) {
    const std::unique_ptr<char, decltype(&std::free)> plain(
        abi::__cxa_demangle(kernel.symbol, nullptr, nullptr, nullptr), std::free);
    kernel.name = plain ? plain.get() : kernel.symbol;
    if (options().checks || options().computes) kernel.read_accesses = access_reader(kernel.name);
    kernel.ends_step = kernel.name.ends_with("(shardvox::kernels::TotalSquares)");
  }
  return kernel;
}

cudaError_t status_of(const Launch& launch) {
  return submit(launch) ? cudaSuccess : failed(cudaErrorLaunchFailure);
}

cudaError_t launch_kernel(const void* function, const cudaLaunchConfig_t& config,
                          void** arguments) {
  const Kernel& kernel = kernel_at(function);
  const dim3& grid = config.gridDim;
  const unsigned threads = config.blockDim.x * config.blockDim.y * config.blockDim.z;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || threads == 0)
    fault(fmt::format("{} has an empty grid", kernel.name));
  if (threads > kMostThreads || grid.x > INT32_MAX || grid.y > UINT16_MAX || grid.z > UINT16_MAX)
    fault(fmt::format("{} has too large a grid", kernel.name));
  if (config.dynamicSmemBytes > properties().sharedMemPerBlockOptin)
    fault(fmt::format("{} asks for too much shared memory", kernel.name));
  Launch launch{kernel.name, config.stream};
  if (kernel.read_accesses && options().checks)
    launch.accesses = kernel.read_accesses(arguments[0]);
  if (kernel.read_accesses && options().computes)
    launch.compute = [&] { arithmetic().run_kernel(kernel.name, grid.x, threads, arguments); };
  const cudaError_t status = status_of(launch);
  if (kernel.ends_step) dry_gpu_end_step();
  return status;
}

cudaError_t allocate(Place place, void** start, std::size_t bytes) {
  use_device("an allocation");
  const std::scoped_lock lock(gpu().mutex);
  *start = gpu().memory.allocate(place, bytes);
  return *start != nullptr || bytes == 0 ? cudaSuccess : failed(cudaErrorMemoryAllocation);
}

cudaError_t release(Place place, void* start) {
  if (start == nullptr) return cudaSuccess;
  const std::scoped_lock lock(gpu().mutex);
  if (!gpu().memory.release(place, start)) fault("freeing what was not allocated");
  gpu().order.host_waits_for_all();
  return cudaSuccess;
}

Place place_of(const void* address) {
  const std::scoped_lock lock(gpu().mutex);
  return gpu().memory.place_of(address);
}

void check_direction(cudaMemcpyKind kind, Place to, Place from) {
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  if (kind == cudaMemcpyDefault) return;
  if (to_device != (to == Place::device) || from_device != (from == Place::device))
    fault("a copy has a host pointer where a device pointer belongs, or the reverse");
}

/// What `kernel<<<...>>>` passes to the kernel's host function.
thread_local cudaLaunchConfig_t pushed_config;

}  // namespace

extern "C" {

// ---- What nvcc's host code calls.

void** __cudaRegisterFatBinary(void*) {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void**, const char* function, char*, const char* symbol) {
  const std::scoped_lock lock(gpu().mutex);
  kernels().emplace(function, Kernel{symbol});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed_config = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  *grid = pushed_config.gridDim;
  *block = pushed_config.blockDim;
  *shared = pushed_config.dynamicSmemBytes;
  *stream = pushed_config.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return launch_kernel(kernel, {grid, block, shared, stream}, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return launch_kernel(function, *config, arguments);
}

// ---- Devices.

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = gpu().opened == device ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&gpu());
  return CUDA_SUCCESS;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = options().driver;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  constexpr int kMajorVersion = 1000;
  if (options().driver / kMajorVersion < CUDART_VERSION / kMajorVersion)
    return failed(cudaErrorInsufficientDriver);
  *count = options().count;
  return *count > 0 ? cudaSuccess : failed(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= options().count) return failed(cudaErrorInvalidDevice);
  current_device() = device;
  use_device("cudaSetDevice");
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return last_error;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int) {
  *found = properties();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const cudaDeviceProp& p = properties();
  const auto shared = static_cast<int>(p.sharedMemPerBlockOptin);
  const std::array known{
      std::pair{cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      std::pair{cudaDevAttrComputeCapabilityMajor, p.major},
      std::pair{cudaDevAttrComputeCapabilityMinor, p.minor},
      std::pair{cudaDevAttrMaxSharedMemoryPerBlockOptin, shared},
      std::pair{cudaDevAttrMaxSharedMemoryPerMultiprocessor, shared},
      std::pair{cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      std::pair{cudaDevAttrClockRate, kKilohertz},
      std::pair{cudaDevAttrWarpSize, p.warpSize},
      std::pair{cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      std::pair{cudaDevAttrMaxGridDimX, p.maxGridSize[0]}};
  for (const auto& [name, number] : known) {
    *value = number;
    if (name == attribute) return cudaSuccess;
  }
  fault(fmt::format("{} lacks the device attribute {}", __FILE__, static_cast<int>(attribute)));
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = options().sm;
  attributes->maxThreadsPerBlock = kMostThreads;
  attributes->numRegs = properties().regsPerMultiprocessor / (2 * kMostThreads);
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) {
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*,
                                                                   int threads, size_t, unsigned) {
  *blocks = properties().maxThreadsPerMultiProcessor / threads;
  return cudaSuccess;
}

// ---- Memory.

cudaError_t cudaMalloc(void** start, size_t bytes) {
  return allocate(Place::device, start, bytes);
}

cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned) {
  return allocate(Place::pinned, start, bytes);
}

cudaError_t cudaFree(void* start) {
  return release(Place::device, start);
}

cudaError_t cudaFreeHost(void* start) {
  return release(Place::pinned, start);
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  use_device("cudaMemGetInfo");
  const std::scoped_lock lock(gpu().mutex);
  *available = gpu().memory.available(Place::device);
  *total = Memory::limit(Place::device);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const Place place = place_of(address);
  *attributes = {.type = cudaMemoryTypeUnregistered, .device = gpu().opened};
  if (place == Place::pinned) attributes->type = cudaMemoryTypeHost;
  if (place == Place::device) attributes->type = cudaMemoryTypeDevice;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Place to_place = place_of(to);
  const Place from_place = place_of(from);
  check_direction(kind, to_place, from_place);
  const auto count = static_cast<std::int64_t>(bytes);
  const cudaError_t status = status_of({.name = "a copy",
                                        .stream = stream,
                                        .accesses = {reads(from, count), writes(to, count)},
                                        .takes_host_memory = true,
                                        .compute = [=] { std::memmove(to, from, bytes); }});
  if (to_place == Place::device) return status;
  // Without arithmetic, all that comes from the device is zero.
  if (!options().computes)
    from_place == Place::device ? std::memset(to, 0, bytes) : std::memcpy(to, from, bytes);
  if (to_place == Place::pageable) cudaStreamSynchronize(stream);
  return status;
}

cudaError_t cudaMemsetAsync(void* start, int value, size_t bytes, cudaStream_t stream) {
  return status_of({.name = "a fill",
                    .stream = stream,
                    .accesses = {writes(start, static_cast<std::int64_t>(bytes))},
                    .compute = [=] { std::memset(start, value, bytes); }});
}

// ---- Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  use_device("a new stream");
  *stream = reinterpret_cast<cudaStream_t>(new std::byte);  // only its address matters
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  use_device("cudaStreamSynchronize");
  gpu().host_waits += 1;
  const std::scoped_lock lock(gpu().mutex);
  gpu().order.host_waits(gpu().order.point(stream));
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  use_device("cudaDeviceSynchronize");
  gpu().host_waits += 1;
  const std::scoped_lock lock(gpu().mutex);
  gpu().order.host_waits_for_all();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  static std::atomic<std::int64_t> waits = 0;
  if (++waits == options().skip_wait) return cudaSuccess;
  const std::scoped_lock lock(gpu().mutex);
  gpu().order.stream_waits(stream, event->point);
  gpu().milliseconds[stream] = std::max(gpu().milliseconds[stream], event->milliseconds);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) {
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  use_device("a new event");
  *event = new CUevent_st{.timed = (flags & unsigned{cudaEventDisableTiming}) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  use_device("cudaEventDestroy");
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  use_device("cudaEventRecord");
  const std::scoped_lock lock(gpu().mutex);
  *event = {event->timed, gpu().order.point(stream), gpu().milliseconds[stream]};
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  gpu().host_waits += 1;
  const std::scoped_lock lock(gpu().mutex);
  gpu().order.host_waits(event->point);
  return cudaSuccess;
}

/// The first query finds work unfinished, so that a glance at an event hides no race.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::scoped_lock lock(gpu().mutex);
  if (gpu().order.host_has_passed(event->point)) return cudaSuccess;
  if (!event->queried || gpu().lost_peer) {
    event->queried = true;
    return failed(cudaErrorNotReady);
  }
  gpu().order.host_waits(event->point);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->timed || !end->timed) return failed(cudaErrorInvalidResourceHandle);
  const std::scoped_lock lock(gpu().mutex);
  if (!gpu().order.host_has_passed(start->point) || !gpu().order.host_has_passed(end->point))
    return failed(cudaErrorNotReady);
  *milliseconds = end->milliseconds - start->milliseconds;
  return cudaSuccess;
}

}  // extern "C"
