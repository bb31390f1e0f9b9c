#include "data/corpus/summary.h"

namespace shardvox::data {
namespace {

constexpr std::array kBinStarts{0, 1, 2, 5, 10, 15, 20, 30, 60};

}  // namespace

std::size_t duration_bin(double seconds) {
  const auto ends = std::span(kBinStarts).subspan(1);
  return std::ranges::lower_bound(ends, seconds, std::less{}) - ends.begin();
}

std::string duration_bin_name(std::size_t bin) {
  if (bin + 1 == kBinStarts.size()) return "longer";
  return fmt::format("{} to {} s", kBinStarts.at(bin), kBinStarts.at(bin + 1));
}

std::vector<DurationBin> duration_histogram(const Corpus& corpus) {
  std::vector<DurationBin> bins;
  bins.reserve(kBinStarts.size());
  for (const int start : kBinStarts) bins.push_back({start});
  for (const Item item : corpus.pool().items) bins[duration_bin(item.seconds())].utterances += 1;
  return bins;
}

Json summarise(const Corpus& corpus) {
  Json rates = Json::object();
  for (const auto& [rate, count] : corpus.totals().rates) rates[std::to_string(rate)] = count;
  Json manifests = Json::array();
  for (const auto& [path, report] : corpus.parse_reports())
    manifests.push_back({{"path", path},
                         {"formats", report.formats},
                         {"taken", report.taken},
                         {"left", report.left}});
  return {{"utterances", corpus.size()},
          {"manifests", manifests},
          {"seconds", corpus.seconds()},
          {"mixed_channels", corpus.totals().mixed},
          {"durations", duration_histogram(corpus)},
          {"sample_rates", rates}};
}

}  // namespace shardvox::data
