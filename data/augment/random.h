// Random choices that follow from a name and a key alone, so that every rank makes the same.
#pragma once

#include <cmath>

#include "engine/base/hash.h"

namespace shardvox::data {

/// A number in [0, 1).
inline double uniform(std::string_view choice, std::uint64_t key) {
  constexpr std::uint64_t kResolution = 1'000'000;
  return static_cast<double>(hash(choice, key) % kResolution) / kResolution;
}

inline bool happens(std::string_view choice, std::uint64_t key, double probability) {
  return uniform(choice, key) < probability;
}

/// A whole number from 0 up to `end`.
inline int64_t below(std::string_view choice, std::uint64_t key, int64_t end) {
  return static_cast<int64_t>(hash(choice, key) % static_cast<std::uint64_t>(end));
}

/// Rounds up or down, so that a count of less than one still holds on average.
inline int64_t round_at_random(std::string_view choice, std::uint64_t key, double count) {
  return static_cast<int64_t>(std::floor(count + uniform(choice, key)));
}

}  // namespace shardvox::data
