#include "models/llm_asr/data/sampler.h"

#include <algorithm>
#include <numeric>

#include "kernels/random.h"

namespace shardvox::asr {
namespace {

/// std::shuffle differs between standard libraries, and a resumed run must see the same order.
template <class T>
void shuffle(std::vector<T>& items, std::uint64_t key) {
  for (std::size_t left = items.size(); left > 1; --left)
    std::swap(items[left - 1], items[kernels::combine(key, left) % left]);
}

std::vector<Indices> cut(const Indices& order, const Corpus& corpus, const DataConfig& config) {
  std::vector<Indices> batches;
  double seconds = 0;
  for (const int64_t index : order) {
    seconds += corpus[index].seconds();
    if (batches.empty() || (config.batch_size > 0 ? std::ssize(batches.back()) == config.batch_size
                                                  : seconds > config.batch_seconds)) {
      batches.emplace_back();
      seconds = corpus[index].seconds();
    }
    batches.back().push_back(index);
  }
  return batches;
}

}  // namespace

std::vector<Indices> sample_epoch(const Corpus& corpus, const DataConfig& config,
                                  std::uint64_t seed, int64_t epoch) {
  Indices order(corpus.size());
  std::iota(order.begin(), order.end(), 0);
  if (!config.shuffle) return cut(order, corpus, config);

  const std::uint64_t key = kernels::combine(seed, epoch);
  shuffle(order, kernels::combine(key, 0));
  std::vector<Indices> batches = cut(order, corpus, config);
  if (config.length_window == 1) return batches;

  auto begin = order.begin();
  for (int64_t first = 0; first < std::ssize(batches); first += config.length_window) {
    auto end = begin;
    for (int64_t i = first; i < std::min(first + config.length_window, std::ssize(batches)); ++i)
      end += std::ssize(batches[i]);
    std::stable_sort(begin, end,
                     [&](int64_t a, int64_t b) { return corpus[a].samples < corpus[b].samples; });
    begin = end;
  }
  batches = cut(order, corpus, config);
  shuffle(batches, kernels::combine(key, 1));
  return batches;
}

}  // namespace shardvox::asr
