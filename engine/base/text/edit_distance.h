#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace shardvox {

/// The fewest substitutions, deletions and insertions that turn one sequence into the other.
template <class Sequence>
std::int64_t edit_distance(const Sequence& a, const Sequence& b) {
  std::vector<std::int64_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto& item : a) {
    std::int64_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::int64_t best =
          std::min({row[j] + 1, row[j + 1] + 1, diagonal + (item == b[j] ? 0 : 1)});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

}  // namespace shardvox
