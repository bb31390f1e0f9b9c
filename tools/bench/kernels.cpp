// shardvox-bench [cpu|cuda] [Google Benchmark's flags]: each kernel beside the device's ceiling.
#include <benchmark/benchmark.h>

#include "engine/comm/runtime.h"
#include "engine/nn/ops.h"
#include "engine/nn/product.h"
#include "kernels/adamw.h"
#include "kernels/pack.h"
#include "kernels/softmax_slice.h"
#include "kernels/sum_chunks.h"

namespace shardvox {
namespace {

using device::buffer;
using Work = std::function<void()>;

constexpr int64_t kWidth = 2048;
constexpr int64_t kRows = 32768;
constexpr int64_t kCount = kRows * kWidth;  // far more than any cache holds

class Suite {
 public:
  explicit Suite(device::Device& device) : device_(device) {}

  at::Tensor filled(at::IntArrayRef shape, at::ScalarType type = at::kFloat) const {
    return at::full(shape, 0.5, device_.options(type));
  }

  /// `bytes` are those read and written for each of kCount elements. The first cases, with
  /// "ceiling" in their names, set what the others are a share of.
  void add(const std::string& name, double bytes, const std::function<Work()>& prepare) {
    benchmark::RegisterBenchmark(name.c_str(),
                                 [=, this](benchmark::State& state) {
                                   const double rate =
                                       bytes * kCount / time(state, prepare()) / 1e9;
                                   if (name.starts_with("ceiling"))
                                     ceiling_ = std::max(ceiling_, rate);
                                   state.counters["GB/s"] = rate;
                                   if (ceiling_ > 0) state.counters["share"] = rate / ceiling_;
                                 })
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }

  /// ATen's own product, and the one that the engine picks.
  void add_product(int64_t size, at::ScalarType type) {
    for (const bool ours : {false, true}) {
      const std::string name = fmt::format("ceiling/product/{}", ours ? "ours" : "aten");
      benchmark::RegisterBenchmark(
          name.c_str(),
          [=, this](benchmark::State& state) {
            const at::Tensor a = at::randn({size, size}, device_.options(type));
            at::Tensor out = at::empty_like(a);
            const auto multiply = [&] {
              ours ? nn::multiply_into(out, 0, a, a) : void(at::mm_out(out, a, a));
            };
            state.counters["GFLOP/s"] = 2 * std::pow(size, 3) / time(state, multiply) / 1e9;
          })
          ->UseManualTime()
          ->Unit(benchmark::kMillisecond);
    }
  }

 private:
  /// The median, in seconds.
  double time(benchmark::State& state, const Work& work) {
    const int calls = device_.torch().is_cuda() ? 20 : 1;  // to hide a launch's latency
    std::vector<double> times;
    work();
    while (state.KeepRunning()) {
      device::synchronize(device_.compute().record());
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) work();
      device::synchronize(device_.compute().record());
      state.SetIterationTime(times.emplace_back(seconds_since(start) / calls));
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  device::Device& device_;
  double ceiling_ = 0;
};

struct Update {
  explicit Update(const Suite& suite)
      : state(suite.filled({4, kCount + 1024}).narrow(1, 0, kCount).unbind()),
        copy(suite.filled({kCount}, at::kBFloat16)),
        totals(suite.filled({2 + kernels::SquaredNorm::kScratch}, at::kDouble).zero_()) {}

  kernels::NormTotals* sums() const { return static_cast<kernels::NormTotals*>(totals.data_ptr()); }
  float* row(int index) const { return state[index].data_ptr<float>(); }
  void norm() const {
    kernels::run(kernels::SquaredNorm{row(1), kCount, sums(), totals.data_ptr<double>() + 2},
                 device::stream_of(copy));
  }
  void adamw() const {
    kernels::run(kernels::AdamW{row(0), row(1), row(2), row(3), buffer(copy), kCount, sums(), 0.5,
                                1, 1e-4, 0.9, 0.999, 1e-8, 0.1, true, 10},
                 device::stream_of(copy));
  }
  /// The fewest passes that ATen allows: its fused AdamW unscales and clips through one factor.
  void aten() const {
    const at::Tensor scale = at::dot(state[1], state[1]).sqrt().clamp(1, 1);
    at::_fused_adamw_({state[0]}, {state[1]}, {state[2]}, {state[3]}, {}, {scale * 10}, 1e-4, 0.9,
                      0.999, 0.1, 1e-8, false, false, scale);
    copy.copy_(state[0]);
  }

  nn::Tensors state;  ///< the weight, the gradient and the moments
  at::Tensor copy;
  at::Tensor totals;
};

void add_update(Suite& suite) {
  suite.add("update/ours", 34, [&] {
    return [u = Update(suite)] {
      u.norm();
      u.adamw();
    };
  });
  suite.add("update/aten", 34, [&] { return [u = Update(suite)] { u.aten(); }; });
  suite.add("squared_norm", 4, [&] { return [u = Update(suite)] { u.norm(); }; });
  suite.add("adamw", 30, [&] { return [u = Update(suite)] { u.adamw(); }; });
  suite.add("pack", 6, [&] {
    return [from = suite.filled({kCount}), to = suite.filled({kCount}, at::kBFloat16)] {
      kernels::run(kernels::Pack{buffer(from), buffer(to), kCount}, device::stream_of(to));
    };
  });
  suite.add("sum_chunks", 3 * 2 + 4 + 4, [&] {
    return [chunks = suite.filled({4, kCount}, at::kBFloat16), own = suite.filled({2, kCount})] {
      kernels::run(kernels::SumChunks{buffer(chunks), buffer(own), 0, 4, own[1].data_ptr<float>(),
                                      kCount, false},
                   device::stream_of(own));
    };
  });
}

void add_layers(Suite& suite) {
  const auto rows = [&suite](int64_t width) { return suite.filled({kRows, width}); };
  suite.add("rms_norm", 8, [=, &suite] {
    const nn::Parameter weight{.shape = {kWidth}, .value = suite.filled({kWidth})};
    return [weight, x = rows(kWidth)] { nn::rms_norm(x, weight, 1e-6); };
  });
  suite.add("layer_norm", 8, [=, &suite] {
    const nn::Parameter weight{.shape = {kWidth}, .value = suite.filled({kWidth})};
    return
        [weight, x = rows(kWidth)] { nn::Norm{nn::Norm::Kind::layer, &weight, &weight, 1e-6}(x); };
  });
  suite.add("bias_gelu", 8, [=, &suite] {
    const nn::Parameter bias{.shape = {kWidth}, .value = suite.filled({kWidth})};
    return [bias, x = rows(kWidth)] { nn::bias_gelu(x, bias); };
  });
  suite.add("bias_gradient", 4, [=, &suite] {
    return [dy = rows(kWidth), sum = suite.filled({kWidth})] { nn::add_bias_gradient(sum, dy); };
  });
  suite.add("swiglu", 12, [=] { return [x = rows(2 * kWidth)] { nn::swiglu(x); }; });
  suite.add("rope", 8, [=] {
    return [x = rows(kWidth).view({kRows, -1, 128}), turn = rows(64)] { nn::rope(x, turn, turn); };
  });
  suite.add("dropout", 8, [=, &suite] {
    return [x = rows(kWidth), keys = suite.filled({kRows}, at::kLong)] {
      nn::dropout(x, keys, 1, 0.1);
    };
  });
  suite.add("softmax_slice", 8, [=, &suite] {
    return [x = rows(kWidth), targets = suite.filled({kRows}, at::kLong),
            sums = suite.filled({3, kRows})] {
      auto* sum = sums.data_ptr<float>();
      kernels::run(
          kernels::SoftmaxSlice{x.data_ptr<float>(), targets.data_ptr<int64_t>(), 0, buffer(x), sum,
                                sum + kRows, sum + 2 * kRows, kRows, kWidth},
          device::stream_of(x));
    };
  });
}

int run(int argc, char** argv, comm::Job& job) {
  benchmark::Initialize(&argc, argv);
  const bool cuda = argc > 1 && std::string_view(argv[1]) == "cuda";
  const comm::Runtime runtime(job, {.device = cuda ? device::Kind::cuda : device::Kind::cpu});
  Suite suite(*runtime.device);
  suite.add("ceiling/copy", 8,
            [&] { return [x = suite.filled({2, kCount})] { x[0].copy_(x[1]); }; });
  // A CPU reads a line before it writes it, so working in place moves more useful bytes.
  suite.add("ceiling/add_in_place", 12,
            [&] { return [x = suite.filled({2, kCount})] { x[0].add_(x[1]); }; });
  suite.add_product(cuda ? 8192 : 2048, cuda ? at::kBFloat16 : at::kFloat);
  add_update(suite);
  add_layers(suite);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}

}  // namespace
}  // namespace shardvox

int main(int argc, char** argv) {
  shardvox::comm::Job job;
  return job.run([&] { return shardvox::run(argc, argv, job); });
}
