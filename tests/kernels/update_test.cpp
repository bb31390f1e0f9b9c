// The kernels of the update and the reduction, against ATen in fp64.
#include <cmath>

#include "engine/device/device.h"
#include "kernels/adamw.h"
#include "kernels/pack.h"
#include "kernels/sum_chunks.h"
#include "kernels/sum_rows.h"
#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

/// A test on the CPU that came first would leave LibTorch without CUDA.
struct GpuFirst final : testing::Environment {
  void SetUp() override {
    if (std::string reason; device::cuda::count(reason) > 0) device::cuda::open(0);
  }
};
const testing::Environment* const kGpuFirst = testing::AddGlobalTestEnvironment(new GpuFirst);

using device::buffer;
using device::stream_of;

constexpr std::array<int64_t, 5> kSizes{0, 1, 7, 259, 150'001};

class Kernels : public OnEveryDevice {
 protected:
  /// Starts at an odd element, so that it is not aligned for any vector.
  at::Tensor unaligned(int64_t count, at::ScalarType type = at::kFloat) const {
    return random({count + 3}, type).narrow(0, 3, count);
  }

  static at::Tensor norm_of(const at::Tensor& gradient) {
    at::Tensor totals = at::zeros({2}, gradient.options().dtype(at::kDouble));
    const at::Tensor parts = at::zeros({kernels::SumChunks::kPartialSums}, totals.options());
    kernels::run(kernels::SumChunks{.own = buffer(gradient),
                                    .rank = 0,
                                    .ranks = 1,
                                    .sum = gradient.data_ptr<float>(),
                                    .count = gradient.numel(),
                                    .accumulate = false,
                                    .squares = parts.data_ptr<double>()},
                 stream_of(gradient));
    kernels::run(kernels::TotalSquares{parts.data_ptr<double>(), parts.numel(),
                                       static_cast<kernels::NormTotals*>(totals.data_ptr())},
                 stream_of(gradient));
    return totals;
  }

  static kernels::AdamW adamw(const at::Tensor& weight, const at::Tensor& gradient,
                              const at::Tensor& mean, const at::Tensor& variance,
                              const at::Tensor& copy, const at::Tensor& norm) {
    return {.weight = weight.data_ptr<float>(),
            .gradient = gradient.data_ptr<float>(),
            .mean = mean.data_ptr<float>(),
            .variance = variance.data_ptr<float>(),
            .copy = buffer(copy),
            .count = weight.numel(),
            .norm = static_cast<const kernels::NormTotals*>(norm.data_ptr()),
            .unscale = 1,
            .max_norm = 0,
            .lr = 0.1,
            .beta1 = 0.8,
            .beta2 = 0.95,
            .eps = 1e-3,
            .weight_decay = 0,
            .decoupled = true,
            .step = 3};
  }
};

TEST_P(Kernels, PackRoundsAsLibTorchDoesAndWritesNothingElse) {
  for (const int64_t count : kSizes) {
    for (const at::ScalarType from_type : float_types()) {
      for (const at::ScalarType to_type : float_types()) {
        const at::Tensor from = unaligned(count, from_type);
        const at::Tensor to = random({count + 20}, to_type);
        const at::Tensor expected = to.clone();
        expected.narrow(0, 3, count).copy_(from.to(at::kFloat) * 0.3F);
        kernels::run(kernels::Pack{buffer(from), buffer(to) + 3, count, 0.3F}, stream_of(from));
        EXPECT_TRUE(at::equal(to, expected)) << count << " " << from_type << " to " << to_type;
      }
    }
  }
}

TEST_P(Kernels, PackKeepsNanAndInfinityAndOverflowsToInfinity) {
  const at::Tensor from = at::tensor({NAN, INFINITY, -INFINITY, 3.4e38F, 7e4F, 1e-7F}).to(device());
  from.view(at::kInt)[0] = 0x7FFFFFFF;  // the NaN that rounding would carry into -0
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    const at::Tensor to = random({6}, type);
    kernels::run(kernels::Pack{buffer(from), buffer(to), 6}, stream_of(from));
    EXPECT_TRUE(at::allclose(to, from.to(type), 0, 0, /*equal_nan=*/true)) << to;
  }
}

TEST_P(Kernels, ChunksAreSummedInFp32WithoutReadingTheOwnRow) {
  for (const int64_t count : kSizes) {
    for (const at::ScalarType type : float_types()) {
      for (const bool accumulate : {false, true}) {
        const at::Tensor received = random({5, count}, type);
        const at::Tensor own = unaligned(count);
        const at::Tensor sum = unaligned(count);
        received[2] = 0;
        const at::Tensor expected =
            received.to(at::kDouble).sum(0) + own + sum * (accumulate ? 1 : 0);
        received[2] = NAN;
        kernels::run(kernels::SumChunks{buffer(received), buffer(own), 2, 5, sum.data_ptr<float>(),
                                        count, accumulate},
                     stream_of(sum));
        EXPECT_TRUE(close(sum, expected, 1e-6)) << count << " " << type;
      }
    }
  }
}

TEST_P(Kernels, SummingChunksMeasuresTheSumsOfSeveralBlocksAndTheTotalStartsAfresh) {
  const at::TensorOptions fp64 = at::dtype(at::kDouble).device(device());
  const at::Tensor partial_sums = at::zeros({kernels::SumChunks::kPartialSums}, fp64);
  for (const float last : {1.0F, INFINITY, 1.0F}) {
    at::Tensor expected = at::zeros({}, fp64);
    for (const int64_t count : kSizes) {
      const at::Tensor own = unaligned(count);
      const at::Tensor sum = unaligned(count);
      if (count == kSizes.back()) own[count - 1] = last;
      kernels::run(kernels::SumChunks{{},
                                      buffer(own),
                                      0,
                                      1,
                                      sum.data_ptr<float>(),
                                      count,
                                      true,
                                      partial_sums.data_ptr<double>()},
                   stream_of(sum));
      expected += sum.to(at::kDouble).square().sum();
    }
    const at::Tensor totals = at::zeros({2}, fp64);
    kernels::run(kernels::TotalSquares{partial_sums.data_ptr<double>(), partial_sums.numel(),
                                       static_cast<kernels::NormTotals*>(totals.data_ptr())},
                 stream_of(totals));
    EXPECT_EQ(totals[1].item<double>() != 0, std::isinf(last));
    EXPECT_TRUE(std::isinf(last) || close(totals[0], expected, 1e-6));
  }
}

TEST_P(Kernels, RowsOfSomeColumnsAreSummedInFp32) {
  for (const auto& [rows, width, first] :
       {std::array<int64_t, 3>{0, 8, 0}, {1, 1, 3}, {1031, 24, 8}, {67, 299, 1}}) {
    for (const at::ScalarType type : float_types()) {
      const at::Tensor x = random({rows, width + 8}, type).narrow(1, first, width);
      for (const at::Tensor& scratch : {at::Tensor(), random({kernels::SumRows::kParts, width})}) {
        const at::Tensor sum = unaligned(width);
        const at::Tensor expected = x.to(at::kDouble).sum(0) + sum;
        kernels::run(kernels::SumRows{buffer(x), x.stride(0), device::floats(sum), rows, width,
                                      device::floats(scratch)},
                     stream_of(sum));
        EXPECT_TRUE(close(sum, expected, 1e-6)) << rows << " " << width << " " << type;
      }
    }
  }
}

TEST_P(Kernels, TheNormIsAccurateAndFlagsAnyNonFiniteElement) {
  for (const int64_t count : kSizes) {
    const at::Tensor gradient = unaligned(count);
    EXPECT_TRUE(close(norm_of(gradient)[0], gradient.to(at::kDouble).square().sum(), 1e-6));
    EXPECT_EQ(norm_of(gradient)[1].item<double>(), 0);
    if (count == 0) continue;
    for (const float bad : {NAN, -INFINITY}) {
      gradient[count - 1] = bad;
      EXPECT_GT(norm_of(gradient)[1].item<double>(), 0) << count;
    }
  }
}

TEST_P(Kernels, AdamUnscalesThenClipsThenUpdatesAndCopies) {
  for (const int64_t count : kSizes) {
    for (const bool decoupled : {true, false}) {
      const at::Tensor weight = unaligned(count);
      const at::Tensor gradient = unaligned(count).mul_(64);
      const at::Tensor mean = unaligned(count);
      const at::Tensor variance = unaligned(count).abs_();
      const at::Tensor copy = unaligned(count, decoupled ? at::kBFloat16 : at::kHalf);

      at::Tensor w = weight.to(at::kDouble);
      at::Tensor g = gradient.to(at::kDouble) / 64;
      g = g * (5 / (g.norm() + 1e-6)).clamp_max(1) + (decoupled ? 0 : 0.2) * w;
      const at::Tensor m = 0.8 * mean.to(at::kDouble) + 0.2 * g;
      const at::Tensor v = 0.95 * variance.to(at::kDouble) + 0.05 * g * g;
      w = w * (decoupled ? 1 - 0.1 * 0.2 : 1) -
          0.1 * (m / (1 - std::pow(0.8, 3))) / ((v / (1 - std::pow(0.95, 3))).sqrt() + 1e-3);

      const at::Tensor norm = norm_of(gradient);
      kernels::AdamW op = adamw(weight, gradient, mean, variance, copy, norm);
      op.unscale = 1.0 / 64;
      op.max_norm = 5;
      op.weight_decay = 0.2;
      op.decoupled = decoupled;
      kernels::run(op, stream_of(weight));
      EXPECT_TRUE(close(weight, w, 1e-6)) << count;
      EXPECT_TRUE(close(mean, m, 1e-6)) << count;
      EXPECT_TRUE(close(variance, v, 1e-6)) << count;
      EXPECT_TRUE(at::equal(copy, weight.to(copy.scalar_type()))) << count;
    }
  }
}

TEST_P(Kernels, AdamChangesNothingAfterANonFiniteGradient) {
  const at::Tensor state = random({4, 33}).abs_();
  state[1][5] = INFINITY;
  const at::Tensor before = state.clone();
  const at::Tensor norm = norm_of(state[1]);
  kernels::run(adamw(state[0], state[1], state[2], state[3], {}, norm), stream_of(state));
  EXPECT_TRUE(at::equal(state, before));
}

SHARDVOX_ON_EVERY_DEVICE(Kernels);

}  // namespace
}  // namespace shardvox::tests
