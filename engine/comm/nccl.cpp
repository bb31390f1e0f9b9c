#include <c10/cuda/CUDAException.h>
#include <nccl.h>

#include <cstring>
#include <thread>

#include "engine/comm/communicator.h"
#include "engine/device/cuda.h"

namespace shardvox::comm {
namespace {

/// What a communicator and its parts share. When one of them fails, all are aborted.
struct Family {
  void check(ncclResult_t result) {
    if (result == ncclSuccess) return;
    const std::string cause =
        fmt::format("NCCL: {}. {}", ncclGetErrorString(result), ncclGetLastError(nullptr));
    for (ncclComm_t handle : std::exchange(alive, {})) ncclCommAbort(handle);
    throw std::runtime_error(cause);
  }

  std::unique_ptr<device::Stream> stream = device::cuda::make_stream();
  std::vector<ncclComm_t> alive;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(std::shared_ptr<Family> family, ncclComm_t handle)
      : family_(std::move(family)), handle_(handle) {
    family_->alive.push_back(handle);
    check(ncclCommUserRank(handle, &rank_));
    check(ncclCommCount(handle, &size_));
  }
  ~NcclCommunicator() override {
    // After a failure the other ranks will not join, and the job is about to be ended.
    if (std::erase(family_->alive, handle_) > 0 && std::uncaught_exceptions() == 0)
      ncclCommDestroy(handle_);
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  device::Stream& stream() override { return *family_->stream; }
  std::unique_ptr<Communicator> split(int group) override {
    synchronize(stream().record());  // NCCL splits only a communicator with no work pending
    ncclComm_t part = nullptr;
    check(ncclCommSplit(handle_, group, rank_, &part, nullptr));
    return std::make_unique<NcclCommunicator>(family_, part);
  }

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
    // NCCL reports a lost peer only when asked, and its kernels would wait for ever.
    while (event && !event->synchronize_for(std::chrono::milliseconds(10))) {
      for (ncclComm_t handle : family_->alive) {
        ncclResult_t state = ncclSuccess;
        check(ncclCommGetAsyncError(handle, &state));
        check(state);
      }
    }
  }

 private:
  /// A CUDA stream calls its task at once, so `call` may hold references.
  void queue(const std::function<void(cudaStream_t)>& call) {
    stream().enqueue([&](kernels::Stream on) { call(static_cast<cudaStream_t>(on.handle)); });
  }

  void check(ncclResult_t result) { family_->check(result); }

  std::shared_ptr<Family> family_;
  ncclComm_t handle_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace

std::string nccl_version() {
  int code = 0;
  ncclGetVersion(&code);
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

std::unique_ptr<Communicator> make_nccl_communicator(Job& job) {
  job.activity().set("starting NCCL");
  const auto family = std::make_shared<Family>();
  ncclUniqueId id{};
  const std::string shared = job.from_leader([&] {
    family->check(ncclGetUniqueId(&id));
    return std::string(reinterpret_cast<const char*>(&id), sizeof id);
  });
  std::memcpy(&id, shared.data(), sizeof id);
  ncclComm_t handle = nullptr;
  family->check(ncclCommInitRank(&handle, job.size(), id, job.rank()));
  return std::make_unique<NcclCommunicator>(family, handle);
}

}  // namespace shardvox::comm
