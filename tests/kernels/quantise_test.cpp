// The codes, against their definitions in fp64.
#include "kernels/quantise.h"

#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

using kernels::Code;
using kernels::kGroup;

class Codes : public OnEveryDevice {
 protected:
  static at::Tensor encode(const at::Tensor& x, Code code, std::uint64_t dither = 0) {
    const int64_t groups = x.numel() / kGroup;
    at::Tensor bytes = at::empty({groups, group_bytes(code)}, x.options().dtype(at::kByte));
    kernels::run(kernels::Quantise{x.data_ptr<float>(), bytes.data_ptr<std::uint8_t>(), groups,
                                   code, dither},
                 device::stream_of(x));
    return bytes;
  }

  at::Tensor decode(const at::Tensor& bytes, Code code, at::ScalarType type = at::kFloat,
                    int64_t offset = 0) const {
    at::Tensor x = random({bytes.size(0) * kGroup + offset}, type).slice(0, offset);
    kernels::run(
        kernels::Dequantise{bytes.data_ptr<std::uint8_t>(), device::buffer(x), bytes.size(0), code},
        device::stream_of(x));
    return x;
  }

  static at::Tensor nearest(const at::Tensor& values, Code code) {
    const at::Tensor x =
        values.to(at::kDouble).view({-1, code == Code::nf4 ? kernels::kNf4Run : kGroup});
    const at::Tensor scale = x.abs().amax(1, true);
    if (code == Code::nf4) {
      const at::Tensor table = at::empty({16}, x.options());
      for (unsigned i = 0; i < 16; ++i) table[i] = kernels::nf4_value(i);
      return (table.index({((x / scale).unsqueeze(2) - table).abs().argmin(2)}) * scale).flatten();
    }
    const double power =
        std::map<Code, double>{{Code::int8, 1}, {Code::mean8, 2}, {Code::variance8, 4}}.at(code);
    const at::Tensor level = ((x / scale).abs().pow(1 / power) * levels(code)).round();
    return ((level / levels(code)).pow(power) * x.sign() * scale).flatten();
  }
};

constexpr std::array kCodes{Code::int8, Code::nf4, Code::mean8, Code::variance8};

TEST_P(Codes, RoundToTheNearestLevelAndThenStayThere) {
  for (const Code code : kCodes) {
    for (const auto& [groups, offset] : {std::pair<int64_t, int64_t>{0, 0}, {1, 3}, {67, 0}}) {
      const at::Tensor x = random({groups * kGroup + offset}).slice(0, offset);
      if (code == Code::variance8) x.square_();
      const at::Tensor bytes = encode(x, code);
      const at::Tensor back = decode(bytes, code, at::kFloat, offset);
      // A value within rounding of the boundary between two levels may take either.
      EXPECT_LE(at::isclose(back.to(at::kDouble), nearest(x, code), 1e-5, 0)
                    .logical_not()
                    .sum()
                    .item<int64_t>(),
                groups / 32)
          << static_cast<int>(code);
      EXPECT_TRUE(at::equal(encode(back, code, 5), bytes));
      EXPECT_TRUE(at::equal(decode(bytes, code, at::kBFloat16, offset), back.to(at::kBFloat16)));
    }
  }
}

TEST_P(Codes, ZerosStayZeroAndWhatIsNotFiniteSpoilsItsOwnGroup) {
  for (const Code code : kCodes) {
    const at::Tensor x = random({4, kGroup}).abs_();
    x[0] = 0;
    x[1][5] = NAN;
    x[2][5] = INFINITY;
    const at::Tensor back = decode(encode(x, code), code).view({4, kGroup});
    EXPECT_TRUE(at::equal(back[0], x[0]));
    EXPECT_TRUE(back.slice(0, 1, 3).select(1, 5).isnan().all().item<bool>());
    EXPECT_TRUE(back[3].isfinite().all().item<bool>());
    EXPECT_EQ(decode(at::zeros_like(encode(x, code)), code).count_nonzero().item<int64_t>(), 0);
  }
}

TEST_P(Codes, AVarianceNeverBecomesZeroAndFollowsChangesSmallerThanALevel) {
  at::Tensor x = at::full({kGroup}, 0.1, device());
  for (int step = 1; step <= 300; ++step) {
    x.mul_(0.999);
    x[0] = 1;
    x[1] = 1e-30;
    x = decode(encode(x, Code::variance8, kernels::combine(step, 0)), Code::variance8);
  }
  EXPECT_GT(x[1].item<float>(), 0);
  EXPECT_NEAR(x.slice(0, 2).mean().item<double>(), 0.1 * std::pow(0.999, 300), 0.002);
}

SHARDVOX_ON_EVERY_DEVICE(Codes);

}  // namespace
}  // namespace shardvox::tests
