// Each of the dry GPU's checks, against a planted fault. Every case runs in a process of its own.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <cufftXt.h>
#include <gtest/gtest.h>
#include <nccl.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "kernels/pack.h"

namespace {

namespace fs = std::filesystem;
using Work = std::function<void()>;

constexpr int kFaultStatus = 70;
constexpr int kSide = 7;
constexpr int kCount = kSide * kSide;
constexpr std::size_t kBytes = kCount * sizeof(float);

class DryGpu : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directories(folder_);
    setenv("DRY_GPU_FOLDER", folder_.c_str(), /*replace=*/1);
  }
  void TearDown() override { fs::remove_all(folder_); }

  static void expect_fault(const Work& work, const std::string& saying) {
    EXPECT_EXIT(work(), testing::ExitedWithCode(kFaultStatus), "dry GPU: .*" + saying);
  }
  static void expect_no_fault(const Work& work) {
    const auto finish = [&] {
      work();
      _exit(0);
    };
    EXPECT_EXIT(finish(), testing::ExitedWithCode(0), "");
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / ("dry-gpu-" + std::to_string(getpid()));
};

float* on_device() {
  void* memory = nullptr;
  cudaMalloc(&memory, kBytes);
  return static_cast<float*>(memory);
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
  return stream;
}

cudaEvent_t record(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, stream);
  return event;
}

ncclComm_t join(int rank, int ranks) {
  cudaSetDevice(rank);
  ncclComm_t communicator = nullptr;
  ncclCommInitRank(&communicator, ranks, {}, rank);
  return communicator;
}

void multiply(const float* a, int lda, float* c, cudaStream_t stream) {
  cublasHandle_t handle = nullptr;
  cublasCreate(&handle);
  cublasSetStream(handle, stream);
  const float one = 1;
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, kSide, kSide, kSide, &one, a, lda, a, kSide, &one,
              c, kSide);
}

// Each kind of launch whose buffers are known, reading `from` and writing `to`.
using Mover = void (*)(const float* from, float* to, cudaStream_t);

void by_copy(const float* from, float* to, cudaStream_t stream) {
  cudaMemcpyAsync(to, from, kBytes, cudaMemcpyDeviceToDevice, stream);
}
void by_cublas(const float* from, float* to, cudaStream_t stream) {
  multiply(from, kSide, to, stream);
}
void by_nccl(const float* from, float* to, cudaStream_t stream) {
  ncclAllGather(from, to, kCount, ncclFloat32, join(0, 1), stream);
}
void by_own_kernel(const float* from, float* to, cudaStream_t stream) {
  shardvox::kernels::run(shardvox::kernels::Pack{{from}, {to}, kCount}, {true, stream});
}

constexpr std::array<Mover, 4> kMovers{by_copy, by_cublas, by_nccl, by_own_kernel};

TEST_F(DryGpu, CatchesAHostPointer) {
  const std::vector<float> host(kCount);
  for (const Mover move : kMovers)
    expect_fault([&] { move(host.data(), on_device(), nullptr); }, "a host pointer");
}

TEST_F(DryGpu, CatchesAnAccessPastAnAllocation) {
  for (const Mover move : kMovers)
    expect_fault([&] { move(on_device(), on_device() + 1, nullptr); }, "past the end");
}

TEST_F(DryGpu, CrashesAHostThatReadsDeviceMemory) {
  EXPECT_EXIT(_exit(static_cast<int>(*on_device())), testing::KilledBySignal(SIGSEGV), "");
}

TEST_F(DryGpu, CatchesAThreadThatForgetsItsDevice) {
  expect_fault(
      [] {
        cudaSetDevice(3);
        float* buffer = on_device();
        std::thread([buffer] { by_own_kernel(buffer, buffer, nullptr); }).join();
      },
      "a wrong device");
}

TEST_F(DryGpu, CatchesTwoRanksOnOneGpu) {
  ncclComm_t communicator = nullptr;
  expect_no_fault([&] { ncclCommInitRank(&communicator, 2, {}, 0); });
  expect_fault([&] { ncclCommInitRank(&communicator, 2, {}, 1); }, "share a GPU");
}

extern "C" void __cudaRegisterFunction(void**, const char*, char*, const char*);

void launch_registered(const char* name, unsigned blocks, unsigned threads = 1,
                       std::size_t shared_bytes = 0) {
  __cudaRegisterFunction(nullptr, name, nullptr, name);
  const cudaLaunchConfig_t config{{blocks, 1, 1}, {threads, 1, 1}, shared_bytes};
  cudaLaunchKernelExC(&config, name, nullptr);
}

TEST_F(DryGpu, CatchesAnEmptyOrOversizedGrid) {
  expect_no_fault([] { launch_registered("planted", 1, 1024); });
  expect_fault([] { launch_registered("planted", 0); }, "planted has an empty grid");
  expect_fault([] { launch_registered("planted", 1, 1025); }, "too large a grid");
  expect_fault([] { launch_registered("planted", 1, 1, 1 << 20); }, "too much shared memory");
}

TEST_F(DryGpu, CatchesAHostPointerInATransformOrAConvolution) {
  float host = 0;
  expect_fault([&] { cufftXtExec(1, &host, on_device(), CUFFT_FORWARD); }, "a host pointer");
  expect_fault(
      [&] {
        cudnnHandle_t handle = nullptr;
        cudnnCreate(&handle);
        cudnnBackendDescriptor_t pack = nullptr;
        cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack);
        const std::array tensors{on_device(), &host};
        cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                                 tensors.size(), static_cast<const void*>(tensors.data()));
        cudnnBackendExecute(handle, nullptr, pack);
      },
      "a host pointer");
}

TEST_F(DryGpu, CatchesABadFreeAndASendOutsideAGroup) {
  expect_fault([] { cudaFree(on_device() + 1); }, "not allocated");
  expect_fault([] { ncclSend(on_device(), 1, ncclFloat32, 1, join(0, 2), nullptr); },
               "outside a group");
}

TEST_F(DryGpu, RefusesAKernelOfOursWhoseBuffersItDoesNotKnow) {
  expect_fault([] { launch_registered("new_kernel(shardvox::kernels::New)", 1); },
               "lacks the buffers");
}

TEST_F(DryGpu, CatchesABadLeadingDimension) {
  expect_fault([] { multiply(on_device(), kSide - 1, on_device(), nullptr); },
               "a bad leading dimension");
}

TEST_F(DryGpu, CatchesARaceBetweenAnyTwoKindsOfLaunch) {
  for (const Mover first : kMovers) {
    for (const Mover second : kMovers) {
      const auto share = [&](bool first_writes, bool second_writes) {
        float* shared = on_device();
        first(first_writes ? on_device() : shared, first_writes ? shared : on_device(), nullptr);
        second(second_writes ? on_device() : shared, second_writes ? shared : on_device(),
               new_stream());
      };
      expect_no_fault([&] { share(false, false); });
      expect_fault([&] { share(true, false); }, "a race: .* reads what .* writes");
      expect_fault([&] { share(false, true); }, "a race: .* writes what .* reads");
      expect_fault([&] { share(true, true); }, "a race: .* writes what .* writes");
    }
  }
}

TEST_F(DryGpu, KnowsWhatOrdersTwoStreamsAndWhatDoesNot) {
  using Between = std::function<void(cudaEvent_t before, cudaEvent_t after, cudaStream_t reader)>;
  const auto write_then_read = [](const Between& between) -> Work {
    return [between] {
      float* shared = on_device();
      cudaStream_t writer = new_stream();
      cudaStream_t reader = new_stream();
      cudaEvent_t before = record(writer);
      by_own_kernel(on_device(), shared, writer);
      between(before, record(writer), reader);
      by_own_kernel(shared, on_device(), reader);
    };
  };
  expect_no_fault(
      write_then_read([](auto, auto after, auto reader) { cudaStreamWaitEvent(reader, after); }));
  expect_no_fault(write_then_read([](auto, auto after, auto) { cudaEventSynchronize(after); }));
  expect_no_fault(write_then_read([](auto, auto after, auto reader) {
    cudaStream_t third = new_stream();
    cudaStreamWaitEvent(third, after);
    cudaStreamWaitEvent(reader, record(third));
  }));
  expect_fault(
      write_then_read([](auto before, auto, auto reader) { cudaStreamWaitEvent(reader, before); }),
      "a race");
  expect_fault(write_then_read([](auto, auto after, auto) { cudaEventQuery(after); }), "a race");
}

/// One of two ranks: G is an all-gather, R an all-reduce, X an exchange, and E the end.
Work rank_calling(int rank, const std::string& calls, std::size_t count = 3) {
  return [=] {
    ncclComm_t communicator = join(rank, 2);
    float* buffer = on_device();
    for (const char call : calls) {
      if (call == 'G') ncclAllGather(buffer, buffer, count, ncclFloat32, communicator, nullptr);
      if (call == 'R')
        ncclAllReduce(buffer, buffer, count, ncclFloat32, ncclSum, communicator, nullptr);
      if (call == 'E') ncclCommDestroy(communicator);
      if (call != 'X') continue;
      ncclGroupStart();
      ncclSend(buffer, count, ncclFloat32, 1 - rank, communicator, nullptr);
      ncclRecv(buffer + count, count, ncclFloat32, 1 - rank, communicator, nullptr);
      ncclGroupEnd();
    }
  };
}

TEST_F(DryGpu, CatchesRanksWhoseCollectivesDifferInOrderSizeOrNumber) {
  expect_no_fault(rank_calling(0, "XGRE"));
  expect_no_fault(rank_calling(1, "XGRE"));
  expect_fault(rank_calling(1, "XRGE"), "call 2 is an all-reduce .* here, and an all-gather");
  expect_fault(rank_calling(1, "XGRE", 5), "20 bytes from rank 1 to rank 0 here, and 12 bytes");
  expect_fault(rank_calling(1, "XGE"), "call 3 is the end .* here, and an all-reduce");
}

TEST_F(DryGpu, CatchesAnAllGatherOfAnotherSize) {
  expect_no_fault(rank_calling(0, "G"));
  expect_fault(rank_calling(1, "G", 5), "an all-gather of 20 bytes .* an all-gather of 12 bytes");
}

}  // namespace
