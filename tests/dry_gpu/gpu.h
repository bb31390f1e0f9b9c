// The dry GPU: what the stand-ins for CUDA's libraries share. Every call is checked, and kernels do
// nothing unless Options::computes. A fault ends the process with one line that starts "dry GPU:".
#pragma once

#include <fmt/format.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "tests/dry_gpu/memory.h"
#include "tests/dry_gpu/options.h"
#include "tests/dry_gpu/order.h"

namespace dry_gpu {

inline constexpr int kFaultStatus = 70;
/// What each launch takes on the clock that events read. It is made up, and no claim about speed.
inline constexpr float kLaunchMilliseconds = 1;

[[noreturn]] void fault(const std::string& message);

/// A kernel, a library's call or a copy.
struct Launch {
  std::string_view name;  ///< it must live as long as the process
  StreamId stream;
  std::vector<Access> accesses;    ///< the buffers that are known
  bool takes_host_memory = false;  ///< as a copy does
  double flop = 0;                 ///< of a matrix product
  /// Does its work on the host. Without it, the LibTorch operator that launched it is computed.
  std::function<void()> compute;
};

struct Gpu {
  std::mutex mutex;  ///< for all but the atomic fields
  Memory memory;
  Order order;
  std::map<StreamId, float> milliseconds;  ///< each stream's clock
  std::atomic<int> opened = -1;            ///< the GPU that has a context
  std::atomic<std::int64_t> launches = 0;
  std::atomic<std::int64_t> host_waits = 0;
  /// Products that cuBLAS was allowed to sum in 16 bits.
  std::atomic<std::int64_t> narrow_sums = 0;
  std::atomic<std::int64_t> communicators = 0;
  std::atomic<bool> lost_peer = false;
};

Gpu& gpu();

/// The calling thread's current GPU.
int& current_device();

/// For any call that makes a context on the current GPU. A rank has one GPU, so a second is a
/// fault; that covers a stream, an event or a pointer of another GPU too.
void use_device(std::string_view call);

/// Checks, counts and perhaps computes a launch. Returns false if it is to fail.
bool submit(const Launch& launch);

}  // namespace dry_gpu

/// Appends the calling thread's launches, FLOP and CPU time since its last call to
/// steps-RANK.jsonl. The kernel that totals the gradient's norm calls it, since a step has one.
extern "C" void dry_gpu_end_step();
