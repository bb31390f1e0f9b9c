#include "data/batches/sampler.h"

#include <algorithm>
#include <cmath>

#include "kernels/random.h"

namespace shardvox::data {
namespace {

using kernels::combine;

/// Each random choice of an epoch has a key of its own. A resumed run depends on these values.
enum Choice : std::uint8_t { kItemOrder = 0, kBatchOrder = 1, kDraw = 2, kShardOrder = 3 };

/// std::shuffle differs between standard libraries, and a resumed run must see the same order.
template <class T>
void shuffle(std::span<T> items, std::uint64_t key) {
  for (std::size_t left = items.size(); left > 1; --left)
    std::swap(items[left - 1], items[combine(key, left) % left]);
}

const Pool::Span* shard_of(const Pool& pool, Item item) {
  const auto shard = std::ranges::upper_bound(pool.shards, item.index, {}, &Pool::Span::end);
  return shard != pool.shards.end() && shard->first <= item.index ? &*shard : nullptr;
}

/// The items that lie in shards: those in a random order, a few at a time, and a tar from front to
/// back.
std::vector<Item> in_disk_order(const Pool& pool, std::vector<Item> items, std::uint64_t key) {
  std::vector<std::span<Item>> runs;
  const Pool::Span* before = nullptr;
  for (Item& item : items) {
    const Pool::Span* shard = shard_of(pool, item);
    if (shard != nullptr && shard == before && runs.back().back().index < item.index) {
      runs.back() = {runs.back().data(), runs.back().size() + 1};
    } else if (shard != nullptr) {
      runs.emplace_back(&item, 1);
    }
    before = shard;
  }
  for (const std::span<Item> run : runs) {
    if (shard_of(pool, run.front())->is_row_group) shuffle(run, combine(key, run.front().index));
  }
  shuffle(std::span(runs), key);
  std::vector<Item> order;
  while (!runs.empty()) {
    const std::size_t open = std::min(pool.open_shards, runs.size());  // the last ones
    std::span<Item>& run = runs[runs.size() - 1 - combine(~key, order.size()) % open];
    order.push_back(run.front());
    run = run.subspan(1);
    if (!run.empty()) continue;
    run = runs.back();
    runs.pop_back();
  }
  return order;
}

}  // namespace

Epoch::Epoch(const Pool& pool, const DataConfig& config, std::uint64_t seed, int64_t number) {
  const std::uint64_t key = combine(seed, number);
  draw(pool, combine(key, kDraw));
  if (config.shuffle) {
    const std::vector<Item> packed = pool.shards.empty()
                                         ? std::vector<Item>()
                                         : in_disk_order(pool, order_, combine(key, kShardOrder));
    shuffle(std::span(order_), combine(key, kItemOrder));
    auto next = packed.begin();
    for (auto item = order_.begin(); next != packed.end(); ++item) {
      if (shard_of(pool, *item) == nullptr) continue;
      *item = *next;
      ++next;
    }
  }
  cut(config);
  if (!config.shuffle || config.length_window == 1) return;

  for (int64_t first = 0; first < size(); first += config.length_window) {
    const auto [last_start, last_count] =
        batches_[std::min(first + config.length_window, size()) - 1];
    const auto start = batches_[first].first;
    const auto window = std::span(order_).subspan(start, last_start + last_count - start);
    std::ranges::stable_sort(window, {}, &Item::samples);
  }
  cut(config);
  // Batches from tars move only a little, or the reads would jump about again.
  const int64_t reach = pool.shards.empty() ? size() : config.length_window;
  for (int64_t first = 0; first < size(); first += reach)
    shuffle(std::span(batches_).subspan(first, std::min(reach, size() - first)),
            combine(key, kBatchOrder) + first);
}

void Epoch::rebatch_after(int64_t done, const DataConfig& config) {
  std::vector<Item> rest;
  for (int64_t batch = done; batch < size(); ++batch)
    std::ranges::copy((*this)[batch], std::back_inserter(rest));
  order_ = std::move(rest);
  cut(config);
}

void Epoch::draw(const Pool& pool, std::uint64_t key) {
  order_.reserve(pool.items.size());
  for (const Pool::Span& source : pool.weights) {
    const std::span own(std::ranges::lower_bound(pool.items, source.first, {}, &Item::index),
                        std::ranges::lower_bound(pool.items, source.end, {}, &Item::index));
    if (own.empty()) continue;
    // The count is the same in every epoch, and the choice is not.
    std::size_t wanted =
        std::max<int64_t>(1, std::llround(source.weight * static_cast<double>(own.size())));
    for (; wanted >= own.size(); wanted -= own.size())
      order_.insert(order_.end(), own.begin(), own.end());
    for (std::size_t i = 0; wanted > 0; ++i) {
      if (combine(key, own[i].index) % (own.size() - i) >= wanted) continue;
      order_.push_back(own[i]);
      --wanted;
    }
  }
}

void Epoch::cut(const DataConfig& config) {
  batches_.clear();
  double seconds = 0;
  for (std::size_t i = 0; i < order_.size(); ++i) {
    seconds += order_[i].seconds();
    if (batches_.empty() ||
        (config.batch_size > 0 ? std::cmp_equal(batches_.back().second, config.batch_size)
                               : seconds > config.batch_seconds)) {
      batches_.emplace_back(i, 0);
      seconds = order_[i].seconds();
    }
    ++batches_.back().second;
  }
}

}  // namespace shardvox::data
