#include "engine/base/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "engine/base/hash.h"
#include "kernels/random.h"

namespace shardvox {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

void Weight::stream(int64_t first, int64_t count,
                    const std::function<void(int64_t, std::span<const float>)>& take) const {
  std::vector<float> buffer(std::min<int64_t>(count, 1 << 20));
  for (int64_t at = 0; at < count; at += std::ssize(buffer)) {
    const auto piece = std::span(buffer).first(std::min(std::ssize(buffer), count - at));
    read(first + at, piece);
    take(at, piece);
  }
}

Weight constant_weight(Shape shape, float value) {
  return {std::move(shape), "constant",
          [value](int64_t, std::span<float> to) { std::ranges::fill(to, value); }};
}

Weight random_weight(Shape shape, double bound, std::uint64_t seed, const std::string& name) {
  return {std::move(shape), "random",
          [bound, key = hash(name, seed)](int64_t first, std::span<float> to) {
            for (float& value : to) {
              const double unit =
                  static_cast<double>(kernels::combine(key, first++) >> 11U) * 0x1p-53;
              value = static_cast<float>((2 * unit - 1) * bound);
            }
          }};
}

std::string sample_checksum(const Weights& weights) {
  Hasher hasher;
  for (const auto& [name, weight] : weights) {
    hasher.add(name + to_string(weight.shape));
    const int64_t count = element_count(weight.shape);
    weight.stream(
        count / 2, std::min<int64_t>(64, count - count / 2),
        [&](int64_t, std::span<const float> values) { hasher.add(std::as_bytes(values)); });
  }
  return to_hex(hasher.digest());
}

Weight mean_weight(std::vector<Weight> terms) {
  Weight mean{terms.front().shape, "an average"};
  mean.read = [terms = std::move(terms)](int64_t first, std::span<float> to) {
    std::vector<double> sums(to.size());
    for (const Weight& term : terms) {
      term.read(first, to);
      std::ranges::transform(sums, to, sums.begin(), std::plus{});
    }
    const auto count = static_cast<double>(terms.size());
    std::ranges::transform(sums, to.begin(),
                           [count](double sum) { return static_cast<float>(sum / count); });
  };
  return mean;
}

}  // namespace shardvox
