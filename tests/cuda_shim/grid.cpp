// A block's threads are fibers, each of which runs until it meets a barrier.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace shim {
namespace {

struct Barrier {
  unsigned arrived = 0;
  unsigned passed = 0;
};

struct Fiber {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(1 << 16);
  bool done = false;
};

// A fiber's entry point takes no argument, so these are global.
std::vector<Fiber> fibers;
ucontext_t scheduler;
const std::function<void()>* body = nullptr;
Barrier block;
std::array<Barrier, 32> warps;
bool progressed = false;

void wait(Barrier& barrier, unsigned threads) {
  progressed = true;
  const unsigned before = barrier.passed;
  if (++barrier.arrived == threads) barrier = {0, before + 1};
  while (barrier.passed == before) swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

void enter() {
  (*body)();
  progressed = fibers[threadIdx.x].done = true;
}

void prepare(Fiber& fiber) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  fiber.context.uc_link = &scheduler;
  fiber.done = false;
  makecontext(&fiber.context, enter, 0);
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  if (!fibers[thread].done) swapcontext(&scheduler, &fibers[thread].context);
}

}  // namespace

void block_barrier() {
  wait(block, fibers.size());
}

void warp_barrier() {
  wait(warps.at(threadIdx.x / 32), 32);
}

const char* run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  fibers.resize(threads);
  body = &kernel;
  gridDim.x = blocks;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (Fiber& fiber : fibers) prepare(fiber);
    // Every other block runs backwards, so that a missing barrier shows whichever way data flows.
    for (progressed = true; std::exchange(progressed, false);) {
      for (unsigned i = 0; i < threads; ++i) resume(blockIdx.x % 2 == 0 ? i : threads - 1 - i);
    }
    if (!std::ranges::all_of(fibers, &Fiber::done))
      return "some threads wait at a barrier that others never reach";
  }
  return nullptr;
}

}  // namespace shim
