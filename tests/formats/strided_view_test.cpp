#include "formats/pytorch/strided_view.h"

#include <gmock/gmock.h>

#include <numeric>

namespace shardvox::tests {
namespace {

/// Views of a storage in which each element's value is its offset.
class StridedView : public testing::Test {
 protected:
  Weight view(int64_t stored, const Shape& shape, const Shape& strides) {
    const auto read = [this, stored](int64_t first, std::span<float> to) {
      EXPECT_LE(first + std::ssize(to), stored);
      std::iota(to.begin(), to.end(), static_cast<float>(first));
      elements_read_ += std::ssize(to);
      reads_ += 1;
    };
    return formats::strided_view({{stored}, "offsets", read}, shape, strides);
  }

  int64_t elements_read() const { return elements_read_; }
  int64_t reads() const { return reads_; }

 private:
  int64_t elements_read_ = 0;
  int64_t reads_ = 0;
};

TEST_F(StridedView, ATransposeThatIsReadInRangesReadsItsStorageOnce) {
  constexpr int64_t kRows = 4107;
  constexpr int64_t kColumns = 67;
  constexpr int64_t kRanges = 37;
  constexpr int64_t kCount = kRows * kColumns;
  const Weight transposed = view(kCount, {kRows, kColumns}, {1, kRows});
  std::vector<float> expected;
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < kColumns; ++column)
      expected.push_back(static_cast<float>(row + column * kRows));
  }

  std::vector<float> values(kCount);
  for (int64_t first = 0; first < kCount; first += kCount / kRanges)
    transposed.read(first, std::span(values).subspan(first, kCount / kRanges));
  EXPECT_TRUE(values == expected);
  EXPECT_EQ(elements_read(), kCount);
  EXPECT_EQ(reads(), kRanges * kColumns);
  EXPECT_TRUE(transposed.load() == expected);
}

TEST_F(StridedView, MayRepeatAndSkipElements) {
  EXPECT_THAT(view(103, {2, 2, 2}, {0, 99, 3}).load(),
              testing::ElementsAre(0, 3, 99, 102, 0, 3, 99, 102));
}

}  // namespace
}  // namespace shardvox::tests
