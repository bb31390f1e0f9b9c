#include <gtest/gtest.h>

#include "engine/device/cuda.h"
#include "tests/support/ranks.h"

namespace {
shardvox::comm::Runtime* current = nullptr;
}

shardvox::comm::Runtime& shardvox::tests::runtime() {
  return *current;
}

int main(int argc, char** argv) {
  using shardvox::device::Kind;
  testing::InitGoogleTest(&argc, argv);
  shardvox::comm::Job job;
  return job.run([&] {
    using Transport = shardvox::comm::RuntimeConfig::Transport;
    const std::string_view where = argc > 1 ? argv[1] : "cpu";
    const bool cuda = where != "cpu";
    const bool through_mpi = where == "cuda-mpi";
    const bool shared = through_mpi || where == "cuda-shared";
    if (std::string reason;
        cuda && shardvox::device::cuda::count(reason) < (shared ? 1 : job.local_size())) {
      fmt::print("SKIPPED: too few GPUs. {}\n", reason);
      return 0;
    }
    job.set_timeout(120);
    shardvox::comm::Runtime runtime(job,
                                    {.device = cuda ? Kind::cuda : Kind::cpu,
                                     .threads = 1,
                                     .transport = through_mpi ? Transport::mpi : Transport::nccl});
    current = &runtime;
    return RUN_ALL_TESTS();
  });
}
