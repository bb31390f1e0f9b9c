#include "kernels/cpu.h"

#include <hwy/targets.h>
#include <omp.h>

#include <algorithm>

namespace shardvox::kernels {

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    names.emplace_back(hwy::TargetName(target));
  }
  return names;
}

bool use_instruction_set(std::string_view name) {
  hwy::SetSupportedTargetsForTest(0);
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) {
      hwy::SetSupportedTargetsForTest(target);
      return true;
    }
  }
  return name.empty();
}

void set_threads(int count) {
  omp_set_num_threads(count);
}

void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t, std::int64_t)>& body) {
  const std::int64_t runs = (count + grain - 1) / grain;
#pragma omp parallel for schedule(static) if (runs > 1)
  for (std::int64_t run = 0; run < runs; ++run) {
    body(run * grain, std::min(count, (run + 1) * grain));
  }
}

}  // namespace shardvox::kernels
