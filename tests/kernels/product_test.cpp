#include "kernels/product.h"

#include <ATen/Parallel.h>

#include "engine/device/device.h"
#include "kernels/few_rows.h"
#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

/// With NaN between its rows, and nothing after its last element, for AddressSanitizer to see.
at::Tensor framed(int64_t rows, int64_t columns, bool transposed) {
  if (transposed) std::swap(rows, columns);
  const int64_t stride = columns + 3;
  const at::Tensor inner = at::full({std::max<int64_t>(0, rows * stride - 3)}, NAN)
                               .as_strided({rows, columns}, {stride, 1})
                               .normal_();
  return transposed ? inner.t() : inner;
}

void multiply(const at::Tensor& out, float keep, const at::Tensor& a, const at::Tensor& b) {
  const auto layout = [](const at::Tensor& matrix) {
    const bool transposed = matrix.stride(1) != 1;
    return kernels::MatrixStrides{matrix.stride(transposed ? 1 : 0), transposed};
  };
  kernels::run_cpu(kernels::Product{a.data_ptr<float>(), layout(a), b.data_ptr<float>(), layout(b),
                                    out.data_ptr<float>(), out.stride(0), a.size(0), b.size(1),
                                    a.size(1), keep, -1.5});
}

class Product : public OnEveryDevice {};

TEST_P(Product, EveryLayoutAcrossTheEdgesOfTilesAndBlocks) {
  for (const auto& [rows, columns, depth] : {std::array<int64_t, 3>{0, 5, 3},
                                             {5, 0, 3},
                                             {7, 5, 0},
                                             {1, 1, 1},
                                             {6, 64, 16},
                                             {12, 48, 17},
                                             {13, 97, 768},
                                             {31, 130, 1601},
                                             {1543, 17, 40}}) {
    for (const int layouts : {0, 1, 2, 3}) {
      const at::Tensor a = framed(rows, depth, layouts % 2 == 1);
      const at::Tensor b = framed(depth, columns, layouts / 2 == 1);
      for (const float keep : {0.0F, 0.5F}) {
        const at::Tensor frame = at::full({rows + 2, columns + 3}, 7.0);
        const at::Tensor out = frame.narrow(0, 1, rows).narrow(1, 1, columns).normal_();
        const at::Tensor expected =
            out.to(at::kDouble).addmm(a.to(at::kDouble), b.to(at::kDouble), keep, -1.5);
        if (keep == 0) out.fill_(NAN);
        multiply(out, keep, a, b);
        EXPECT_TRUE(close(out, expected, precision_of(at::kFloat)))
            << rows << " " << columns << " " << depth << " " << layouts << " " << keep;
        out.fill_(7);
        EXPECT_TRUE((frame == 7).all().item<bool>()) << "it wrote past an edge";
      }
    }
  }
}

TEST_P(Product, TheThreadCountChangesNoBit) {
  for (const int64_t columns : {20, 200}) {
    const at::Tensor a = framed(301, 900, true);
    const at::Tensor b = framed(900, columns, true);
    const at::Tensor outs = at::randn({301, columns}).repeat({2, 1, 1});
    const int threads = at::get_num_threads();
    for (const int64_t i : {0, 1}) {
      kernels::set_threads(i == 0 ? 1 : 5);
      multiply(outs[i], 0.3F, a, b);
    }
    kernels::set_threads(threads);
    EXPECT_TRUE(at::equal(outs[0], outs[1]));
  }
}

void multiply_few_rows(const at::Tensor& out, float keep, const at::Tensor& x,
                       const at::Tensor& weights) {
  kernels::run_cpu(kernels::FewRowsProduct{x.data_ptr<float>(), device::buffer(weights),
                                           out.data_ptr<float>(), out.stride(0), x.size(0),
                                           weights.size(0), x.size(1), keep});
}

TEST_P(Product, FewRowsTakeWeightsOfAnyTypeAcrossTheEdgesOfTiles) {
  for (const auto& [rows, columns, depth] :
       {std::array<int64_t, 3>{0, 5, 3}, {3, 5, 0}, {1, 1, 1}, {4, 8, 32}, {7, 131, 1001}}) {
    for (const at::ScalarType type : float_types()) {
      const at::Tensor x = random({rows, depth});
      const at::Tensor weights = random({columns, depth}, type);
      for (const float keep : {0.0F, 0.5F}) {
        const at::Tensor frame = at::full({rows + 2, columns + 3}, 7.0);
        const at::Tensor out = frame.narrow(0, 1, rows).narrow(1, 1, columns).normal_();
        const at::Tensor expected =
            out.to(at::kDouble).addmm(x.to(at::kDouble), weights.to(at::kDouble).t(), keep);
        if (keep == 0) out.fill_(NAN);
        multiply_few_rows(out, keep, x, weights);
        EXPECT_TRUE(close(out, expected, precision_of(at::kFloat))) << rows << " " << depth << type;
        out.fill_(7);
        EXPECT_TRUE((frame == 7).all().item<bool>()) << "it wrote past an edge";
      }
    }
  }
}

TEST_P(Product, OneOfFewRowsHasTheSameBitsAlone) {
  const at::Tensor x = random({7, 333});
  const at::Tensor weights = random({41, 333});
  const at::Tensor together = at::empty({7, 41});
  const at::Tensor alone = at::empty_like(together);
  multiply_few_rows(together, 0, x, weights);
  for (int64_t row = 0; row < x.size(0); ++row)
    multiply_few_rows(alone.narrow(0, row, 1), 0, x.narrow(0, row, 1), weights);
  EXPECT_TRUE(at::equal(together, alone));
}

INSTANTIATE_TEST_SUITE_P(On, Product, testing::ValuesIn(kernels::instruction_sets()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace shardvox::tests
