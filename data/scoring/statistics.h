// How far an error rate can be trusted. Utterances are taken as independent, and the random draws
// have fixed keys, so the same transcripts give the same figures.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

namespace shardvox::data {

/// One utterance's part in a rate. Between two models, `errors` is their difference.
struct Tally {
  std::int64_t errors;
  std::int64_t length;
};

/// The 95% interval of all errors over all lengths, by the percentile bootstrap.
std::pair<double, double> bootstrap_interval(std::span<const Tally> tallies);

/// The two-sided p-value of the differences' sum, by a permutation test that flips their signs.
double paired_p_value(std::span<const Tally> differences);

}  // namespace shardvox::data
