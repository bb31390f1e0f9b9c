// A block's threads are fibers, each of which runs until it meets a barrier.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace shim {
namespace {

constexpr unsigned kWarpThreads = 32;
constexpr std::size_t kMostWarps = 32;
constexpr std::size_t kStackBytes = 1 << 16;

struct Barrier {
  unsigned arrived = 0;
  unsigned passed = 0;
};

/// The five words that __builtin_setjmp() fills.
using Registers = std::array<void*, 5>;

struct Fiber {
  Registers registers{};
  std::vector<char> stack = std::vector<char>(kStackBytes);
  bool done = false;
};

// A fiber's entry point takes no argument, so these are global.
std::vector<Fiber> fibers;
Registers scheduler;
const std::function<void()>* body = nullptr;
unsigned block_threads = 0;
Barrier block;
std::array<Barrier, kMostWarps> warps;
bool progressed = false;

[[gnu::noinline]] void jump(Registers& to) {
  __builtin_longjmp(to.data(), 1);
}

/// swapcontext() would make a system call each time, which is most of what a kernel would cost.
void save_and_jump(Registers& from, Registers& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

/// Hidden from the compiler, which would otherwise count on registers that other fibers overwrite.
const volatile auto switch_fiber = save_and_jump;

void yield() {
  switch_fiber(fibers[threadIdx.x].registers, scheduler);
}

void wait(Barrier& barrier, unsigned threads) {
  progressed = true;
  const unsigned before = barrier.passed;
  if (++barrier.arrived == threads) barrier = {0, before + 1};
  while (barrier.passed == before) yield();
}

/// A fiber lasts for ever, and is the same thread of every block.
void serve() {
  for (;;) {
    yield();
    (*body)();
    fibers[threadIdx.x].done = true;
    progressed = true;
  }
}

void save_and_enter(const ucontext_t& context) {
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&context);
}

const volatile auto enter = save_and_enter;  // hidden like switch_fiber

void add_fiber() {
  threadIdx.x = fibers.size();
  fibers.emplace_back();
  ucontext_t context{};
  getcontext(&context);
  context.uc_stack = {fibers.back().stack.data(), 0, kStackBytes};
  makecontext(&context, serve, 0);
  enter(context);
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  if (!fibers[thread].done) switch_fiber(scheduler, fibers[thread].registers);
}

/// Returns whether every thread ended.
bool run_block() {
  for (unsigned i = 0; i < block_threads; ++i) fibers[i].done = false;
  // Every other block runs backwards, so that a missing barrier shows whichever way data flows.
  const bool backwards = blockIdx.x % 2 == 1;
  for (progressed = true; std::exchange(progressed, false);) {
    for (unsigned i = 0; i < block_threads; ++i) resume(backwards ? block_threads - 1 - i : i);
  }
  return std::all_of(fibers.begin(), fibers.begin() + block_threads, std::mem_fn(&Fiber::done));
}

}  // namespace

void block_barrier() {
  wait(block, block_threads);
}

void warp_barrier() {
  wait(warps.at(threadIdx.x / kWarpThreads), kWarpThreads);
}

const char* run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  while (fibers.size() < threads) add_fiber();
  body = &kernel;
  block_threads = threads;
  gridDim.x = blocks;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    if (run_block()) continue;
    fibers.clear();  // some are stuck inside the kernel
    block = {};
    warps = {};
    return "some threads wait at a barrier that others never reach";
  }
  return nullptr;
}

}  // namespace shim
