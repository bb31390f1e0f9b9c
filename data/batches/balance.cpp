#include "data/batches/balance.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

namespace shardvox::data {
namespace {

using std::int64_t;

constexpr double kMustShrinkGapTo = 0.999;  // of itself, or rounding could exchange for ever
constexpr std::size_t kExchangesPerBin = 4;
constexpr double kRounding = 1e-9;

struct Bin {
  std::vector<int64_t> items;
  double cost = 0;
  double seconds = 0;

  void add(int64_t item, const Load& load) {
    items.push_back(item);
    cost += load.cost;
    seconds += load.seconds;
  }
  void remove(int64_t item, const Load& load) {
    std::erase(items, item);
    cost -= load.cost;
    seconds -= load.seconds;
  }
};

/// The costliest first, each into the cheapest bin with room. Empty if something finds none.
std::vector<Bin> fill(const std::vector<Load>& loads, int64_t count, double cap) {
  std::vector<int64_t> order(loads.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int64_t item) { return loads[item].cost; });
  std::vector<Bin> bins(count);
  for (const int64_t item : order) {
    const auto full = [&](const Bin& bin) {
      return !bin.items.empty() && bin.seconds + loads[item].seconds > cap;
    };
    Bin& bin = *std::ranges::min_element(
        bins, {}, [&](const Bin& each) { return std::pair{full(each), each.cost}; });
    if (full(bin)) return {};
    bin.add(item, loads[item]);
  }
  return bins;
}

/// Makes the one exchange between two bins that brings their costs closest, if any helps.
bool exchange(Bin& heavy, Bin& light, const std::vector<Load>& loads, double cap) {
  const double gap = heavy.cost - light.cost;
  double best = gap * kMustShrinkGapTo;
  std::optional<std::pair<int64_t, int64_t>> chosen;
  for (const int64_t out : heavy.items) {
    for (const int64_t in : light.items) {
      const double left = std::abs(gap - 2 * (loads[out].cost - loads[in].cost));
      const double moved = loads[out].seconds - loads[in].seconds;
      if (left >= best || light.seconds + moved > cap || heavy.seconds - moved > cap) continue;
      best = left;
      chosen = {out, in};
    }
  }
  if (!chosen) return false;
  const auto [out, in] = *chosen;
  heavy.remove(out, loads[out]);
  light.remove(in, loads[in]);
  heavy.add(in, loads[in]);
  light.add(out, loads[out]);
  return true;
}

}  // namespace

StepPlan plan_step(const std::vector<Load>& loads, int ranks, double cap) {
  if (cap <= 0) cap = std::numeric_limits<double>::infinity();
  double full_bins = 0;
  for (const Load& load : loads) full_bins += std::min(1.0, load.seconds / cap);
  auto rounds =
      std::max<int64_t>(1, static_cast<int64_t>(std::ceil(full_bins / ranks - kRounding)));
  std::vector<Bin> bins = fill(loads, rounds * ranks, cap);
  while (bins.empty()) {
    rounds += 1;
    bins = fill(loads, rounds * ranks, cap);
  }

  for (std::size_t pass = 0; pass < kExchangesPerBin * bins.size(); ++pass) {
    const auto [light, heavy] = std::ranges::minmax_element(bins, {}, &Bin::cost);
    if (!exchange(*heavy, *light, loads, cap)) break;
  }
  // Similar bins share a round, and the ranks take turns at the costliest.
  std::ranges::stable_sort(bins, std::greater{}, &Bin::cost);
  StepPlan plan(rounds, StepPlan::value_type(ranks));
  for (int64_t i = 0; i < std::ssize(bins); ++i) {
    const int64_t round = i / ranks;
    std::ranges::sort(bins[i].items);
    const int64_t rank = round % 2 == 0 ? i % ranks : ranks - 1 - i % ranks;
    plan[round][rank] = std::move(bins[i].items);
  }
  return plan;
}

}  // namespace shardvox::data
