// shardvox-bench [cpu|cuda] [Google Benchmark's flags]: each kernel beside the device's ceiling.
#include <benchmark/benchmark.h>

#include "engine/comm/runtime.h"
#include "engine/nn/attention.h"
#include "engine/nn/autograd.h"
#include "engine/nn/cached_attention.h"
#include "engine/nn/norm.h"
#include "engine/nn/ops.h"
#include "engine/nn/product.h"
#include "engine/nn/rotary.h"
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
constexpr int64_t kHeadSize = 128;
constexpr int64_t kHeads = 16;
constexpr int64_t kKvHeads = 8;

class Suite {
 public:
  explicit Suite(device::Device& device) : device_(device) {}

  at::Tensor filled(at::IntArrayRef shape, at::ScalarType type = at::kFloat) const {
    return at::full(shape, 0.5, device_.options(type));
  }

  at::Tensor random(at::IntArrayRef shape, at::ScalarType type) const {
    return at::randn(shape, device_.options(type));
  }

  /// `bytes` are those read and written for each of kCount elements. The first cases, with
  /// "ceiling" in their names, set what the others are a share of.
  void add(const std::string& name, double bytes, const std::function<Work()>& prepare) {
    add_case(name, [=, this](benchmark::State& state) {
      const double rate = bytes * kCount / time(state, prepare()) / 1e9;
      if (name.starts_with("ceiling")) ceiling_ = std::max(ceiling_, rate);
      state.counters["GB/s"] = rate;
      if (ceiling_ > 0) state.counters["share"] = rate / ceiling_;
    });
  }

  /// Adds a case that arithmetic bounds, rather than memory.
  void add_arithmetic(const std::string& name, double flop, const std::function<Work()>& prepare) {
    add_case(name, [=, this](benchmark::State& state) {
      state.counters["GFLOP/s"] = flop / time(state, prepare()) / 1e9;
    });
  }

 private:
  static void add_case(const std::string& name, const std::function<void(benchmark::State&)>& run) {
    benchmark::RegisterBenchmark(name.c_str(), run)->UseManualTime()->Unit(benchmark::kMillisecond);
  }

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
        totals(suite.filled({2}, at::kDouble).zero_()),
        partial_sums(suite.filled({kernels::SumChunks::kPartialSums}, at::kDouble).zero_()) {}

  kernels::NormTotals* sums() const { return static_cast<kernels::NormTotals*>(totals.data_ptr()); }
  float* row(int index) const { return state[index].data_ptr<float>(); }
  /// The norm as one rank takes it: a reduction of one chunk, which only measures that.
  void norm() const {
    auto* parts = partial_sums.data_ptr<double>();
    kernels::run(kernels::SumChunks{.own = {row(1)},
                                    .rank = 0,
                                    .ranks = 1,
                                    .sum = row(1),
                                    .count = kCount,
                                    .accumulate = false,
                                    .squares = parts},
                 device::stream_of(copy));
    kernels::run(kernels::TotalSquares{parts, partial_sums.numel(), sums()},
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
  at::Tensor partial_sums;
};

void add_update(Suite& suite) {
  suite.add("update/ours", 34, [&] {
    return [u = Update(suite)] {
      u.norm();
      u.adamw();
    };
  });
  suite.add("update/aten", 34, [&] { return [u = Update(suite)] { u.aten(); }; });
  suite.add("gradient_norm", 4, [&] { return [u = Update(suite)] { u.norm(); }; });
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
  // Values are not rotated, so only the kWidth columns of Q and K are read and written.
  suite.add("qkv_heads", 8, [=] {
    const nn::QkvHeads split{.heads = kKvHeads, .kv_heads = kKvHeads, .head_size = kHeadSize};
    return [split, qkv = rows(3 * kKvHeads * kHeadSize), cos = rows(kHeadSize / 2).fill_(0.6),
            sin = rows(kHeadSize / 2).fill_(0.8)] { split(qkv, cos, sin); };
  });
  suite.add("dropout", 8, [=, &suite] {
    return [x = rows(kWidth), row_keys = suite.filled({kRows}, at::kLong)] {
      nn::Dropout{.row_keys = row_keys, .keys = {1}, .rate = 0.1}.apply(x);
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

/// ATen's own product, and the one that the engine picks.
void add_products(Suite& suite, int64_t size, at::ScalarType type) {
  const double flop = 2 * std::pow(size, 3);
  const auto square = [=, &suite] { return suite.random({size, size}, type); };
  suite.add_arithmetic("ceiling/product/aten", flop, [=] {
    return [a = square(), out = square()]() mutable { at::mm_out(out, a, a); };
  });
  suite.add_arithmetic("ceiling/product/ours", flop, [=] {
    return [a = square(), out = square()] { nn::multiply_into(out, 0, a, a); };
  });
}

/// Causal attention over a packed batch, as training runs it.
void add_attention(Suite& suite, at::ScalarType type) {
  constexpr int64_t kSequences = 8;
  constexpr int64_t kLength = 512;
  // Two products, each over the half of the pairs that causality leaves.
  constexpr double kForwardFlop = 2.0 * kSequences * kHeads * kLength * kLength * kHeadSize;
  constexpr double kBackwardFlop = 2 * kForwardFlop;
  const auto prepare = [=, &suite](bool with_backward) -> Work {
    nn::Tensors qkv;
    for (const int64_t heads : {kHeads, kKvHeads, kKvHeads})
      qkv.push_back(suite.random({kSequences * kLength, heads, kHeadSize}, type)
                        .requires_grad_(with_backward));
    const nn::Packing packing(std::vector(kSequences, kLength), qkv[0].device());
    const at::Tensor dy = suite.random({packing.rows, kHeads * kHeadSize}, type);
    return [=] {
      const at::Tensor y = nn::attention(qkv[0], qkv[1], qkv[2], packing, /*causal=*/true);
      if (with_backward) nn::gradients({y}, {dy}, qkv);
    };
  };
  suite.add_arithmetic("attention/forward", kForwardFlop, [=] { return prepare(false); });
  suite.add_arithmetic("attention/forward_and_backward", kForwardFlop + kBackwardFlop,
                       [=] { return prepare(true); });
}

/// A decoding step, which reads kCount elements of caches or of weights for a few rows.
void add_decoding(Suite& suite) {
  constexpr int64_t kSequences = 32;
  constexpr int64_t kSlots = kCount / (kSequences * 2 * kKvHeads * kHeadSize);
  suite.add("cached_attention", 4, [&suite] {
    static constexpr std::array kNewSlot{kSlots - 1};
    const at::Tensor prompt = suite.filled({kSlots - 1, kKvHeads, kHeadSize});
    std::vector caches(kSequences, nn::KvCache(/*layers=*/1, kSlots));
    std::vector<nn::CachedSequences::Sequence> sequences;
    for (nn::KvCache& cache : caches) {
      cache.keep_prompt(/*layer=*/0, prompt, prompt);
      sequences.push_back({&cache, kNewSlot});
    }
    // A copy of a cache shares its memory, and so keeps that alive.
    return [caches, step = nn::CachedSequences(sequences, prompt.device()),
            q = suite.filled({kSequences, kHeads, kHeadSize}),
            kv = suite.filled({kSequences, kKvHeads, kHeadSize})] {
      step.attend(/*layer=*/0, q, kv, kv);
    };
  });
  suite.add("few_rows_product", 4, [&suite] {
    constexpr int64_t kBeams = 4;
    return [x = suite.filled({kBeams, kWidth}), weight = suite.filled({kRows, kWidth}),
            out = suite.filled({kBeams, kRows})] { nn::multiply_by_weight(out, 0, x, weight); };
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
  const at::ScalarType product_type = cuda ? at::kBFloat16 : at::kFloat;
  add_products(suite, cuda ? 8192 : 2048, product_type);
  add_update(suite);
  add_layers(suite);
  add_attention(suite, product_type);
  add_decoding(suite);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}

}  // namespace
}  // namespace shardvox

int main(int argc, char** argv) {
  shardvox::comm::Job job;
  return job.run([&] { return shardvox::run(argc, argv, job); });
}
