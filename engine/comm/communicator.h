#pragma once

#include <cstdint>
#include <memory>

#include "engine/comm/job.h"
#include "engine/device/device.h"

namespace shardvox::comm {

/// Collectives on device memory. All ranks must make the same calls in the same order. Each call
/// is queued on stream() and returns at once; its buffers must stay untouched until an event
/// recorded after it has happened.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual device::Stream& stream() = 0;
  /// The ranks that give the same `group`, in order and on the same stream. Only the communicator
  /// of all ranks can be split, and it must outlive its parts.
  virtual std::unique_ptr<Communicator> split(int group) = 0;

  /// Row r of `all` ([size, bytes]) becomes rank r's `own`, which may be its own row of `all`.
  virtual void all_gather(const void* own, void* all, std::int64_t bytes) = 0;
  /// Row r of `send` goes to rank r, and row r of `receive` comes from it. A rank's own row does
  /// not move.
  virtual void all_to_all(const void* send, void* receive, std::int64_t bytes) = 0;
  /// `sum` becomes the sum over ranks of their row rank() of `all` ([size, count]).
  virtual void reduce_scatter(const float* all, float* sum, std::int64_t count) = 0;
  /// Sums a few values in place.
  virtual void all_reduce(double* values, int count) = 0;

  /// Blocks the host until `event`, and throws if the transport fails meanwhile.
  virtual void synchronize(const device::Event& event) = 0;
};

/// The MPI library's version, for people to read.
std::string mpi_version();
std::string nccl_version();

std::unique_ptr<Communicator> make_mpi_communicator(Job& job);

/// Takes a device's buffers through pinned memory to `host`, which lets ranks share a GPU. `stream`
/// is one of that device. Each collective blocks the caller.
std::unique_ptr<Communicator> make_staged_communicator(std::unique_ptr<Communicator> host,
                                                       const device::Device& device,
                                                       std::shared_ptr<device::Stream> stream);

/// The communicator of a job of one rank, which needs no network interface and no buffers. `stream`
/// is its device's.
std::unique_ptr<Communicator> make_lone_communicator(std::shared_ptr<device::Stream> stream);

/// The communicator of the GPU that is open. All ranks must call. CMake picks nccl.cpp or
/// no_nccl.cpp.
std::unique_ptr<Communicator> make_nccl_communicator(Job& job);

}  // namespace shardvox::comm
