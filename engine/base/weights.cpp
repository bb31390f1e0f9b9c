#include "engine/base/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "engine/base/files/pooled_file.h"
#include "engine/base/hash.h"
#include "kernels/pack.h"
#include "kernels/random.h"

namespace shardvox {

namespace {

/// Each element is `draw` of 64 random bits, which depend on the key and its index alone.
template <class Draw>
Weight random_from_bits(Shape&& shape, std::uint64_t key, Draw draw) {
  const auto read = [key, draw](int64_t first, std::span<float> to) {
    for (int64_t i = 0; i < std::ssize(to); ++i)
      to[i] = static_cast<float>(draw(kernels::combine(key, first + i)));
  };
  return {.shape = std::move(shape), .origin = "random", .read = read, .is_random = true};
}

}  // namespace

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

void Weight::stream_bytes(const std::function<void(std::span<const std::byte>)>& take) const {
  std::vector<std::uint16_t> narrow;
  stream(0, element_count(shape), [&](int64_t, std::span<const float> values) {
    if (type == kernels::DType::f32) return take(std::as_bytes(values));
    narrow.resize(values.size());
    kernels::run(kernels::Pack{{values.data()}, {narrow.data(), type}, std::ssize(values)});
    take(std::as_bytes(std::span(narrow)));
  });
}

std::vector<float> Weight::load() const {
  std::vector<float> values(element_count(shape));
  read(0, values);
  return values;
}

Weight memory_weight(Shape shape, std::vector<float> values) {
  return {std::move(shape), "memory",
          [all = std::make_shared<const std::vector<float>>(std::move(values))](
              int64_t first, std::span<float> to) {
            std::copy_n(all->begin() + first, to.size(), to.begin());
          }};
}

Weight file_weight(std::shared_ptr<const PooledFile> file, int64_t offset, Shape shape,
                   kernels::DType type) {
  Weight weight{std::move(shape), file->path(), {}, type};
  weight.read = [file = std::move(file), offset, type](int64_t first, std::span<float> to) {
    const int64_t start = offset + first * size_of(type);
    if (type == kernels::DType::f32) return file->read_at(start, std::as_writable_bytes(to));
    std::array<std::uint16_t, 32768> narrow;  // it stays in the cache between the two passes
    for (int64_t at = 0; at < std::ssize(to); at += std::ssize(narrow)) {
      const auto some = std::span(narrow).first(std::min(std::ssize(narrow), std::ssize(to) - at));
      file->read_at(start + 2 * at, std::as_writable_bytes(some));
      kernels::run(kernels::Pack{{some.data(), type}, {&to[at]}, std::ssize(some)});
    }
  };
  return weight;
}

Weight slice_rows(const Weight& whole, int64_t first, int64_t count) {
  Weight part = whole;
  part.shape.front() = count;
  part.read = [read = whole.read,
               start = first * element_count({whole.shape.begin() + 1, whole.shape.end()})](
                  int64_t at, std::span<float> to) { read(start + at, to); };
  return part;
}

Weight join_rows(std::vector<Weight> parts) {
  Weight whole = parts.front();
  if (parts.size() == 1) return whole;
  whole.shape.front() = 0;
  for (const Weight& part : parts) {
    whole.shape.front() += part.shape.front();
    if (part.type != whole.type) whole.type = kernels::DType::f32;
  }
  whole.read = [parts = std::move(parts)](int64_t first, std::span<float> to) {
    for (const Weight& part : parts) {
      const int64_t size = element_count(part.shape);
      const int64_t count = std::clamp<int64_t>(size - first, 0, std::ssize(to));
      if (count > 0) part.read(first, to.first(count));
      to = to.subspan(count);
      first = std::max<int64_t>(0, first - size);
    }
  };
  return whole;
}

Weight constant_weight(Shape shape, float value) {
  return {std::move(shape), "constant",
          [value](int64_t, std::span<float> to) { std::ranges::fill(to, value); }};
}

Weight random_weight(Shape shape, double bound, std::uint64_t seed, const std::string& name) {
  return random_from_bits(std::move(shape), hash(name, seed), [bound](std::uint64_t bits) {
    constexpr int kMantissaBits = std::numeric_limits<double>::digits;
    constexpr unsigned kSpareBits = std::numeric_limits<std::uint64_t>::digits - kMantissaBits;
    constexpr double kStep = 1.0 / (std::uint64_t{1} << kMantissaBits);
    const double unit = static_cast<double>(bits >> kSpareBits) * kStep;  // in [0, 1)
    return (2 * unit - 1) * bound;
  });
}

Weight normal_weight(Shape shape, double deviation, std::uint64_t seed, const std::string& name) {
  // Box and Muller's transform, of the upper and the lower half of the bits.
  return random_from_bits(std::move(shape), hash(name, seed), [deviation](std::uint64_t bits) {
    constexpr unsigned kHalfBits = 32;
    constexpr double kStep = 1.0 / (std::uint64_t{1} << kHalfBits);
    const double upper = static_cast<double>((bits >> kHalfBits) + 1) * kStep;  // in (0, 1]
    const double lower = static_cast<std::uint32_t>(bits) * kStep;              // in [0, 1)
    const double radius = std::sqrt(-2 * std::log(upper));
    return deviation * radius * std::cos(2 * lower * std::numbers::pi);
  });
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

Weight mean_weight(std::vector<Weight> terms, std::vector<double> shares) {
  shares.resize(terms.size(), 1);
  Weight mean{terms.front().shape, "an average"};
  mean.read = [terms = std::move(terms), shares = std::move(shares)](int64_t first,
                                                                     std::span<float> to) {
    std::vector<double> sums(to.size());
    double total = 0;
    for (std::size_t term = 0; term < terms.size(); ++term) {
      terms[term].read(first, to);
      for (std::size_t i = 0; i < to.size(); ++i) sums[i] += shares[term] * to[i];
      total += shares[term];
    }
    std::ranges::transform(sums, to.begin(),
                           [total](double sum) { return static_cast<float>(sum / total); });
  };
  return mean;
}

Weights mean_weights(const std::vector<Weights>& models, const std::vector<double>& shares) {
  if (models.size() == 1) return models.front();
  std::map<std::string, std::vector<Weight>> terms;
  for (const Weights& weights : models) {
    for (const auto& [name, weight] : weights) terms[name].push_back(weight);
  }
  Weights means;
  for (const auto& [name, weights] : terms) means[name] = mean_weight(weights, shares);
  return means;
}

}  // namespace shardvox
