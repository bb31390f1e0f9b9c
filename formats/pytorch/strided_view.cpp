#include "formats/pytorch/strided_view.h"

#include <algorithm>

namespace shardvox::formats {
namespace {

/// How many elements are gathered at a time, which bounds the memory for their offsets.
constexpr int64_t kGatheredAtOnce = 1 << 18;
/// Elements that lie at most this far apart in the storage share a read.
constexpr int64_t kWidestGap = 16;

struct WantedElement {
  int64_t offset;  ///< in the storage
  float* to;
};

int64_t storage_offset(int64_t index, const Shape& shape, const Shape& strides) {
  int64_t offset = 0;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

/// Reads each run of neighbouring elements in one call.
void gather(const Weight& storage, std::vector<WantedElement> wanted) {
  std::ranges::sort(wanted, {}, &WantedElement::offset);
  std::vector<float> values;
  for (auto first = wanted.begin(); first != wanted.end();) {
    auto last = first;
    while (last + 1 != wanted.end() && last[1].offset - last->offset <= kWidestGap) ++last;
    values.resize(last->offset - first->offset + 1);
    storage.read(first->offset, values);
    for (const WantedElement& element : std::span(first, last + 1))
      *element.to = values[element.offset - first->offset];
    first = last + 1;
  }
}

}  // namespace

Weight strided_view(const Weight& storage, const Shape& shape, const Shape& strides) {
  const auto read = [storage, shape, strides](int64_t first, std::span<float> to) {
    for (int64_t start = 0; start < std::ssize(to); start += kGatheredAtOnce) {
      const int64_t end = std::min(start + kGatheredAtOnce, std::ssize(to));
      std::vector<WantedElement> wanted;
      wanted.reserve(end - start);
      for (int64_t i = start; i < end; ++i)
        wanted.push_back({storage_offset(first + i, shape, strides), &to[i]});
      gather(storage, std::move(wanted));
    }
  };
  return {shape, storage.origin, read, storage.type};
}

}  // namespace shardvox::formats
