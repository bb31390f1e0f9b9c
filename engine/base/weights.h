// Tensors that are not in memory. Anyone can read any range, so no rank needs a whole one.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <memory>
#include "engine/base/files/file.h"
#include "kernels/kernel.h"

namespace shardvox {

class PooledFile;

using std::int64_t;
using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
std::string to_string(const Shape& shape);

struct Weight {
  Shape shape;
  std::string origin;  ///< for messages: a file, or "random"
  /// Fills `to` with the elements from `first` on, in row-major order. Any thread may call it.
  std::function<void(int64_t first, std::span<float> to)> read;
  kernels::DType type = kernels::DType::f32;  ///< in which it is stored, and is written again
  bool is_random = false;                     ///< it comes from random_weight() or normal_weight()

  /// Calls take(offset from `first`, values) on consecutive pieces of a few megabytes.
  void stream(int64_t first, int64_t count,
              const std::function<void(int64_t, std::span<const float>)>& take) const;
  /// Calls take(bytes) on consecutive pieces of the whole tensor, stored as `type`.
  void stream_bytes(const std::function<void(std::span<const std::byte>)>& take) const;
  std::vector<float> load() const;
};

using Weights = std::map<std::string, Weight>;

Weight constant_weight(Shape shape, float value);
Weight memory_weight(Shape shape, std::vector<float> values);
/// Row-major elements of `type` from `offset` on.
Weight file_weight(std::shared_ptr<const PooledFile> file, int64_t offset, Shape shape,
                   kernels::DType type);

/// Some indices of the first dimension.
Weight slice_rows(const Weight& whole, int64_t first, int64_t count);
Weight join_rows(std::vector<Weight> parts);

/// Uniform in (-bound, bound). An element depends on the seed, the name and its index alone.
Weight random_weight(Shape shape, double bound, std::uint64_t seed, const std::string& name);

/// Normal around 0. An element depends on the seed, the name and its index alone.
Weight normal_weight(Shape shape, double deviation, std::uint64_t seed, const std::string& name);

/// A checksum of the names, the shapes and a few values of each. It tells models apart at once.
std::string sample_checksum(const Weights& weights);

/// The element-wise mean of weights of one shape. Each term counts in proportion to its share, if
/// there are `shares`.
Weight mean_weight(std::vector<Weight> terms, std::vector<double> shares = {});
/// The same for each tensor of some models.
Weights mean_weights(const std::vector<Weights>& models, const std::vector<double>& shares = {});

}  // namespace shardvox
