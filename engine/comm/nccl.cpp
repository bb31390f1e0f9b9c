#include <c10/cuda/CUDAException.h>
#include <nccl.h>

#include <cstring>
#include <mutex>

#include "engine/base/heartbeat.h"
#include "engine/comm/communicator.h"
#include "engine/device/cuda.h"
#include "engine/device/timeline.h"

namespace shardvox::comm {
namespace {

/// What a communicator and its parts share. When one of them fails, all are aborted.
class Family {
 public:
  /// NCCL reports a lost peer only when asked, and its kernels would wait for ever. The host may by
  /// then be blocked inside a launch, so the watchdog's thread asks.
  explicit Family(Job& job) : job_(job), timeline_(job.trace(), *stream_, /*on_gpu=*/true) {
    job.watch([this] { return failure(); });
  }
  ~Family() { job_.watch({}); }
  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;

  device::Stream& stream() { return *stream_; }

  void add(ncclComm_t handle) {
    const std::scoped_lock lock(mutex_);
    alive_.push_back(handle);
  }
  /// Returns false if it has been aborted.
  bool remove(ncclComm_t handle) {
    const std::scoped_lock lock(mutex_);
    return std::erase(alive_, handle) > 0;
  }

  void check(ncclResult_t result) {
    if (result == ncclSuccess) return;
    std::unique_lock lock(mutex_);
    note(result);
    lock.unlock();
    abort();
  }

  /// A CUDA stream calls its task at once, so `call` may hold references.
  void queue(const char* name, const std::function<void(cudaStream_t)>& call) {
    if (job_.trace().recording()) timeline_.start_gpu_span(Trace::Lane::transfer, name);
    stream_->enqueue([&](kernels::Stream on) { call(static_cast<cudaStream_t>(on.handle)); });
    timeline_.stop();
  }

  void synchronize(const device::Event& event) {
    while (event && !event->synchronize_for(std::chrono::milliseconds(10))) {
      if (!failure().empty()) abort();
    }
    timeline_.report(timeline_.stop());
  }

 private:
  /// The first failure's cause, or nothing. Any thread may call.
  std::string failure() {
    const std::scoped_lock lock(mutex_);
    for (ncclComm_t handle : alive_) {
      ncclResult_t state = ncclSuccess;
      note(ncclCommGetAsyncError(handle, &state));
      note(state);
    }
    return cause_;
  }

  /// With the mutex held.
  void note(ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress || !cause_.empty()) return;
    cause_ = fmt::format("NCCL: {}. {}", ncclGetErrorString(result), ncclGetLastError(nullptr));
  }

  [[noreturn]] void abort() {
    std::unique_lock lock(mutex_);
    const std::vector<ncclComm_t> handles = std::exchange(alive_, {});
    const std::string cause = cause_;
    lock.unlock();  // aborting can hang, and the watchdog must then still learn the cause
    for (ncclComm_t handle : handles) ncclCommAbort(handle);
    throw std::runtime_error(cause);
  }

  Job& job_;
  std::unique_ptr<device::Stream> stream_ = device::cuda::make_stream();
  device::Timeline timeline_;
  std::mutex mutex_;
  std::vector<ncclComm_t> alive_;
  std::string cause_;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(std::shared_ptr<Family> family, ncclComm_t handle)
      : family_(std::move(family)), handle_(handle) {
    family_->add(handle);
    check(ncclCommUserRank(handle, &rank_));
    check(ncclCommCount(handle, &size_));
  }
  ~NcclCommunicator() override {
    // After a failure the other ranks will not join, and the job is about to be ended.
    if (family_->remove(handle_) && std::uncaught_exceptions() == 0) ncclCommDestroy(handle_);
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  device::Stream& stream() override { return family_->stream(); }
  std::unique_ptr<Communicator> split(int group) override {
    synchronize(stream().record());  // NCCL splits only a communicator with no work pending
    ncclComm_t part = nullptr;
    check(ncclCommSplit(handle_, group, rank_, &part, nullptr));
    return std::make_unique<NcclCommunicator>(family_, part);
  }

  void all_gather(const void* own, void* all, int64_t bytes) override {
    family_->queue("all-gather", [&](cudaStream_t on) {
      check(ncclAllGather(own, all, bytes, ncclUint8, handle_, on));
    });
  }

  void all_to_all(const void* send, void* receive, int64_t bytes) override {
    family_->queue("all-to-all", [&](cudaStream_t on) {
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
    family_->queue("reduce-scatter", [&](cudaStream_t on) {
      check(ncclReduceScatter(all, sum, count, ncclFloat32, ncclSum, handle_, on));
    });
  }

  void all_reduce(double* values, int count) override {
    family_->queue("all-reduce", [&](cudaStream_t on) {
      check(ncclAllReduce(values, values, count, ncclFloat64, ncclSum, handle_, on));
    });
  }

  void synchronize(const device::Event& event) override { family_->synchronize(event); }

 private:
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
  heartbeat("starting NCCL");
  const auto family = std::make_shared<Family>(job);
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
