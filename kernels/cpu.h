// The CPU kernels' choice of instruction set, and their threading.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shardvox::kernels {

/// The instruction sets that are both compiled in and usable on this CPU, the one in use first.
std::vector<std::string> instruction_sets();

/// Makes the kernels use one of instruction_sets(); an empty name restores the best. Returns
/// false for any other name. No kernel may be running.
bool use_instruction_set(std::string_view name);

/// Sets how many threads the calling thread's kernels use.
void set_threads(int count);

/// Elements of work below which a second thread costs more than it saves.
inline constexpr std::int64_t kGrain = 16384;

constexpr std::int64_t rows_per_grain(std::int64_t width) {
  return width >= kGrain || width <= 0 ? 1 : kGrain / width;
}

/// Calls body(begin, end) for each run of `grain` items in [0, count), on several threads. The
/// runs do not depend on the thread count, so neither do sums that are formed run by run.
void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace shardvox::kernels
