#include "data/audio/pauses.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace shardvox::data {

std::vector<int64_t> cut_at_pauses(std::span<const float> samples, int64_t most) {
  constexpr int64_t kLongestReach = kSampleRate / 10;
  constexpr int64_t kShortestPiecesInLongest = 8;
  constexpr int64_t kHopsPerReach = 5;
  const int64_t shortest = most / kShortestPiecesInLongest;
  const int64_t reach = std::min(kLongestReach, shortest);  // on each side of a cut
  const int64_t hop = std::max<int64_t>(1, reach / kHopsPerReach);
  std::vector<int64_t> ends;
  for (int64_t start = 0; std::ssize(samples) - start > most; start = ends.back()) {
    int64_t& best = ends.emplace_back();
    double least = std::numeric_limits<double>::infinity();
    // The last piece is never a sliver, on which a model would invent words.
    const int64_t last = std::min(start + most, std::ssize(samples) - shortest);
    for (int64_t cut = start + (most + 1) / 2; cut <= last; cut += hop) {
      const auto around = samples.subspan(cut - reach, 2 * reach);
      const double energy = std::inner_product(around.begin(), around.end(), around.begin(), 0.0);
      if (energy > least) continue;
      least = energy;
      best = cut;
    }
  }
  ends.push_back(std::ssize(samples));
  return ends;
}

}  // namespace shardvox::data
