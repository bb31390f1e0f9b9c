// The codes, against their definitions in fp64.
#include "kernels/quantise.h"

#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

using kernels::kGroup;
using kernels::Quantisation;

class Codes : public OnEveryDevice {
 protected:
  static at::Tensor encode(const at::Tensor& x, Quantisation quantisation,
                           std::uint64_t dither = 0) {
    const int64_t groups = x.numel() / kGroup;
    at::Tensor bytes = at::empty({groups, group_bytes(quantisation)}, x.options().dtype(at::kByte));
    kernels::run(kernels::Quantise{x.data_ptr<float>(), bytes.data_ptr<std::uint8_t>(), groups,
                                   quantisation, dither},
                 device::stream_of(x));
    return bytes;
  }

  at::Tensor decode(const at::Tensor& bytes, Quantisation quantisation,
                    at::ScalarType type = at::kFloat, int64_t offset = 0) const {
    at::Tensor x = random({bytes.size(0) * kGroup + offset}, type).slice(0, offset);
    kernels::run(kernels::Dequantise{bytes.data_ptr<std::uint8_t>(), device::buffer(x),
                                     bytes.size(0), quantisation},
                 device::stream_of(x));
    return x;
  }

  static at::Tensor nearest(const at::Tensor& values, Quantisation quantisation) {
    const at::Tensor x =
        values.to(at::kDouble)
            .view({-1, quantisation == Quantisation::nf4 ? kernels::kNf4Run : kGroup});
    const at::Tensor scale = x.abs().amax(1, true);
    if (quantisation == Quantisation::nf4) {
      const at::Tensor table = at::empty({16}, x.options());
      for (unsigned i = 0; i < 16; ++i) table[i] = kernels::nf4_value(i);
      return (table.index({((x / scale).unsqueeze(2) - table).abs().argmin(2)}) * scale).flatten();
    }
    const double power =
        std::map<Quantisation, double>{
            {Quantisation::int8, 1}, {Quantisation::mean8, 2}, {Quantisation::variance8, 4}}
            .at(quantisation);
    const at::Tensor level = ((x / scale).abs().pow(1 / power) * levels(quantisation)).round();
    return ((level / levels(quantisation)).pow(power) * x.sign() * scale).flatten();
  }
};

constexpr std::array kCodes{Quantisation::int8, Quantisation::nf4, Quantisation::mean8,
                            Quantisation::variance8};

TEST_P(Codes, RoundToTheNearestLevelAndThenStayThere) {
  for (const Quantisation quantisation : kCodes) {
    for (const auto& [groups, offset] : {std::pair<int64_t, int64_t>{0, 0}, {1, 3}, {67, 0}}) {
      const at::Tensor x = random({groups * kGroup + offset}).slice(0, offset);
      if (quantisation == Quantisation::variance8) x.square_();
      const at::Tensor bytes = encode(x, quantisation);
      const at::Tensor back = decode(bytes, quantisation, at::kFloat, offset);
      // A value within rounding of the boundary between two levels may take either.
      EXPECT_LE(at::isclose(back.to(at::kDouble), nearest(x, quantisation), 1e-5, 0)
                    .logical_not()
                    .sum()
                    .item<int64_t>(),
                groups / 32)
          << static_cast<int>(quantisation);
      EXPECT_TRUE(at::equal(encode(back, quantisation, 5), bytes));
      EXPECT_TRUE(
          at::equal(decode(bytes, quantisation, at::kBFloat16, offset), back.to(at::kBFloat16)));
    }
  }
}

TEST_P(Codes, ZerosStayZeroAndWhatIsNotFiniteSpoilsItsOwnGroup) {
  for (const Quantisation quantisation : kCodes) {
    const at::Tensor x = random({4, kGroup}).abs_();
    x[0] = 0;
    x[1][5] = NAN;
    x[2][5] = INFINITY;
    const at::Tensor back = decode(encode(x, quantisation), quantisation).view({4, kGroup});
    EXPECT_TRUE(at::equal(back[0], x[0]));
    EXPECT_TRUE(back.slice(0, 1, 3).select(1, 5).isnan().all().item<bool>());
    EXPECT_TRUE(back[3].isfinite().all().item<bool>());
    EXPECT_EQ(decode(at::zeros_like(encode(x, quantisation)), quantisation)
                  .count_nonzero()
                  .item<int64_t>(),
              0);
  }
}

TEST_P(Codes, AVarianceNeverBecomesZeroAndFollowsChangesSmallerThanALevel) {
  at::Tensor x = at::full({kGroup}, 0.1, device());
  for (int step = 1; step <= 300; ++step) {
    x.mul_(0.999);
    x[0] = 1;
    x[1] = 1e-30;
    x = decode(encode(x, Quantisation::variance8, kernels::combine(step, 0)),
               Quantisation::variance8);
  }
  EXPECT_GT(x[1].item<float>(), 0);
  EXPECT_NEAR(x.slice(0, 2).mean().item<double>(), 0.1 * std::pow(0.999, 300), 0.002);
}

SHARDVOX_ON_EVERY_DEVICE(Codes);

}  // namespace
}  // namespace shardvox::tests
