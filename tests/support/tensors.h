#pragma once

#include <gtest/gtest.h>

#include "engine/device/cuda.h"
#include "kernels/cpu.h"

namespace shardvox::tests {

/// Within `tolerance` of the expected tensor's largest magnitude. NaN fails.
inline testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected,
                                      double tolerance) {
  if (actual.sizes() != expected.sizes())
    return testing::AssertionFailure() << actual.sizes() << " is not " << expected.sizes();
  if (expected.numel() == 0) return testing::AssertionSuccess();
  const at::Tensor wanted = expected.detach().to(at::kCPU, at::kDouble);
  const auto error =
      (actual.detach().to(at::kCPU, at::kDouble) - wanted).abs().max().item<double>();
  const double allowed = tolerance * wanted.abs().max().item<double>();
  if (error <= allowed) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "off by " << error << ", and " << allowed << " is allowed";
}

/// A few units in the last place.
inline double precision_of(at::ScalarType type) {
  if (type == at::kFloat) return 5e-6;
  return type == at::kHalf ? 3e-3 : 2.4e-2;
}

/// Runs a test with each CPU instruction set and on CUDA, which is skipped without a GPU.
class OnEveryDevice : public testing::TestWithParam<std::string> {
 public:
  static std::vector<std::string> names() {
    std::vector<std::string> all = kernels::instruction_sets();
    all.emplace_back("CUDA");
    return all;
  }

 protected:
  void SetUp() override {
    std::string reason;
    if (GetParam() != "CUDA") {
      ASSERT_TRUE(kernels::use_instruction_set(GetParam()));
    } else if (device::cuda::count(reason) == 0) {
      GTEST_SKIP() << reason;
    } else {
      device_ = device::cuda::open(0)->torch();
    }
    at::manual_seed(7);
  }
  void TearDown() override { kernels::use_instruction_set(""); }

  at::Device device() const { return device_; }
  /// Those that the device computes in.
  std::vector<at::ScalarType> float_types() const {
    if (device_.is_cuda() && !device::cuda::is_ampere_or_later(0)) return {at::kFloat, at::kHalf};
    return {at::kFloat, at::kBFloat16, at::kHalf};
  }
  at::Tensor random(at::IntArrayRef shape, at::ScalarType type = at::kFloat) const {
    return at::randn(shape).to(device_, type);
  }

 private:
  at::Device device_ = at::kCPU;
};

#define SHARDVOX_ON_EVERY_DEVICE(Suite)                                  \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(Suite::names()), \
                           [](const auto& each) { return each.param; })

}  // namespace shardvox::tests
