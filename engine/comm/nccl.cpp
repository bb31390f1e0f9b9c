#include <c10/cuda/CUDAException.h>
#include <nccl.h>

#include <cstring>
#include <thread>

#include "engine/comm/communicator.h"
#include "engine/device/cuda.h"

namespace shardvox::comm {
namespace {

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(Job& job) : job_(job), stream_(device::cuda::make_stream()) {
    job.activity().set("starting NCCL");
    ncclUniqueId id{};
    const std::string shared = job.from_leader([&] {
      check(ncclGetUniqueId(&id));
      return std::string(reinterpret_cast<const char*>(&id), sizeof id);
    });
    std::memcpy(&id, shared.data(), sizeof id);
    ncclComm_t started = nullptr;
    check(ncclCommInitRank(&started, job.size(), id, job.rank()));
    handle_ = started;
  }

  ~NcclCommunicator() override {
    // After a failure the other ranks will not join, and the job is about to be ended.
    if (handle_ != nullptr && std::uncaught_exceptions() == 0) ncclCommDestroy(handle_);
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  int rank() const override { return job_.rank(); }
  int size() const override { return job_.size(); }
  device::Stream& stream() override { return *stream_; }

  void all_gather(const void* own, void* all, int64_t bytes) override {
    queue([&](cudaStream_t on) { check(ncclAllGather(own, all, bytes, ncclUint8, handle_, on)); });
  }

  void all_to_all(const void* send, void* receive, int64_t bytes) override {
    queue([&](cudaStream_t on) {
      check(ncclGroupStart());
      for (int peer = 0; peer < size(); ++peer) {
        if (peer == rank()) continue;
        check(ncclSend(static_cast<const std::byte*>(send) + peer * bytes, bytes, ncclUint8, peer,
                       handle_, on));
        check(ncclRecv(static_cast<std::byte*>(receive) + peer * bytes, bytes, ncclUint8, peer,
                       handle_, on));
      }
      check(ncclGroupEnd());
    });
  }

  void reduce_scatter(const float* all, float* sum, int64_t count) override {
    queue([&](cudaStream_t on) {
      check(ncclReduceScatter(all, sum, count, ncclFloat32, ncclSum, handle_, on));
    });
  }

  void all_reduce(double* values, int count) override {
    queue([&](cudaStream_t on) {
      check(ncclAllReduce(values, values, count, ncclFloat64, ncclSum, handle_, on));
    });
  }

  void synchronize(const device::Event& event) override {
    if (!event || event->cuda_handle() == nullptr) return device::synchronize(event);
    // NCCL reports a lost peer only when asked, and its kernels would wait for ever.
    cudaError_t status = cudaSuccess;
    while ((status = cudaEventQuery(static_cast<cudaEvent_t>(event->cuda_handle()))) ==
           cudaErrorNotReady) {
      cudaGetLastError();  // "not ready" must not be taken for a later launch's error
      ncclResult_t state = ncclSuccess;
      check(ncclCommGetAsyncError(handle_, &state));
      check(state);
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    C10_CUDA_CHECK(status);
  }

 private:
  /// A CUDA stream calls its task at once, so `call` may hold references.
  void queue(const std::function<void(cudaStream_t)>& call) {
    stream_->enqueue([&](kernels::Stream on) { call(static_cast<cudaStream_t>(on.handle)); });
  }

  void check(ncclResult_t result) {
    if (result == ncclSuccess) return;
    const std::string cause =
        fmt::format("NCCL: {}. {}", ncclGetErrorString(result), ncclGetLastError(handle_));
    if (handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
    throw std::runtime_error(cause);
  }

  Job& job_;
  std::unique_ptr<device::Stream> stream_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(Job& job) {
  return std::make_unique<NcclCommunicator>(job);
}

}  // namespace shardvox::comm
