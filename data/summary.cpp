#include "data/summary.h"

namespace shardvox::data {

std::vector<DurationBin> duration_histogram(const Corpus& corpus) {
  std::vector<DurationBin> bins{{0}, {1}, {2}, {5}, {10}, {15}, {20}, {30}, {60}};
  for (const Item item : corpus.pool().items) {
    const auto next_bin = std::ranges::lower_bound(bins.begin() + 1, bins.end(), item.seconds(),
                                                   std::less{}, &DurationBin::above_seconds);
    std::prev(next_bin)->utterances += 1;
  }
  return bins;
}

Json summarise(const Corpus& corpus) {
  Json rates = Json::object();
  for (const auto& [rate, count] : corpus.totals().rates) rates[std::to_string(rate)] = count;
  return {{"utterances", corpus.size()},
          {"seconds", corpus.seconds()},
          {"problems", corpus.problems()},
          {"mixed_channels", corpus.totals().mixed},
          {"durations", duration_histogram(corpus)},
          {"sample_rates", rates}};
}

}  // namespace shardvox::data
