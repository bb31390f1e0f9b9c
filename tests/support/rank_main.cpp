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
    const bool cuda = argc > 1 && std::string_view(argv[1]) == "cuda";
    if (std::string reason; cuda && shardvox::device::cuda::count(reason) < job.local_size()) {
      fmt::print("SKIPPED: too few GPUs. {}\n", reason);
      return 0;
    }
    job.set_timeout(120);
    shardvox::comm::Runtime runtime(job, {.device = cuda ? Kind::cuda : Kind::cpu, .threads = 1});
    current = &runtime;
    return RUN_ALL_TESTS();
  });
}
