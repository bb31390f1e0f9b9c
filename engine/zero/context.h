#pragma once

#include "engine/comm/runtime.h"
#include "engine/device/pool.h"
#include "engine/zero/config.h"
#include "engine/zero/layout.h"

namespace shardvox::zero {

/// What the parts of one engine share.
struct Context {
  Context(const nn::Model& model, const Config& settings, comm::Runtime& owner)
      : config(settings),
        runtime(owner),
        comm(*owner.communicator),
        compute(owner.device->compute()),
        type(std::array{at::kFloat, at::kBFloat16, at::kHalf}.at(
            static_cast<std::size_t>(settings.precision))),
        blocks(lay_out(model, settings.bucket(owner.device->torch().is_cuda()), comm.size())),
        pool(owner.device->torch(), settings.poison) {}

  Range shard(std::size_t block) const { return blocks[block].shard(comm.rank(), comm.size()); }
  /// The range whose optimizer state this rank keeps.
  Range owned(std::size_t block) const {
    return config.shards_optimizer() ? shard(block) : blocks[block].whole();
  }
  at::Tensor zeros(int64_t count, at::ScalarType of) const {
    return at::zeros({count}, runtime.device->options(of));
  }

  /// What is queued on the communication stream from now on sees all computation so far.
  void comm_after_compute() { comm.stream().wait(compute.record()); }
  void compute_after(const device::Event& event) {
    if (!event) return;
    const Trace::Span span(runtime.job.trace(), Trace::Lane::wait_for_ranks, "wait");
    compute.wait(event);
  }

  /// Gathers `own` into `all`, and counts the bytes.
  void all_gather(const at::Tensor& own, const at::Tensor& all) {
    const auto bytes = static_cast<int64_t>(own.nbytes());
    comm.all_gather(own.const_data_ptr(), all.data_ptr(), bytes);
    bytes_sent += bytes * (comm.size() - 1);
  }

  const Config config;
  comm::Runtime& runtime;
  comm::Communicator& comm;
  device::Stream& compute;
  const at::ScalarType type;  ///< of the computation
  const std::vector<Block> blocks;
  device::Pool pool;
  int64_t bytes_sent = 0;
};

inline at::Tensor part(const at::Tensor& flat, Range range) {
  return flat.narrow(0, range.begin, range.count);
}

}  // namespace shardvox::zero
