#include "data/scoring/statistics.h"

#include <algorithm>
#include <vector>

#include "kernels/random.h"

namespace shardvox::data {
namespace {

constexpr int kResamples = 2000;
constexpr int kResamplesInTail = kResamples / 40;  // 2.5%

}  // namespace

std::pair<double, double> bootstrap_interval(std::span<const Tally> tallies) {
  std::vector<double> rates;
  for (int resample = 0; resample < kResamples; ++resample) {
    const std::uint64_t key = kernels::combine(/*key=*/0, resample);
    Tally sum{};
    for (std::size_t i = 0; i < tallies.size(); ++i) {
      const Tally& drawn = tallies[kernels::combine(key, i) % tallies.size()];
      sum.errors += drawn.errors;
      sum.length += drawn.length;
    }
    rates.push_back(static_cast<double>(sum.errors) /
                    static_cast<double>(std::max<std::int64_t>(1, sum.length)));
  }
  std::ranges::sort(rates);
  return {rates[kResamplesInTail], rates[kResamples - 1 - kResamplesInTail]};
}

double paired_p_value(std::span<const Tally> differences) {
  std::int64_t observed = 0;
  for (const Tally& difference : differences) observed += difference.errors;
  int as_extreme = 0;
  for (int resample = 0; resample < kResamples; ++resample) {
    const std::uint64_t key = kernels::combine(/*key=*/0, resample);
    std::int64_t sum = 0;
    for (std::size_t i = 0; i < differences.size(); ++i) {
      const bool flipped = kernels::combine(key, i) % 2 == 0;
      sum += flipped ? -differences[i].errors : differences[i].errors;
    }
    if (std::abs(sum) >= std::abs(observed)) as_extreme += 1;
  }
  // The observed signs count as one more draw, so the result is never 0.
  return (as_extreme + 1.0) / (kResamples + 1.0);
}

}  // namespace shardvox::data
