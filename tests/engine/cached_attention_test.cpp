#include "engine/nn/cached_attention.h"

#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

constexpr int64_t kCacheLayers = 2;
constexpr int64_t kKvHeads = 2;
constexpr int64_t kQueriesPerKey = 3;

/// `q` is [heads, head size], and `kv` [rows, keys and values, kv_heads, head size].
at::Tensor attend_in_fp64(const at::Tensor& q, const at::Tensor& kv) {
  const nn::Tensors wide =
      kv.to(at::kCPU, at::kDouble).repeat_interleave(kQueriesPerKey, 2).unbind(1);
  const at::Tensor scores =
      at::einsum("hd,khd->hk", {q.to(at::kCPU, at::kDouble), wide[0]}) / std::sqrt(q.size(1));
  return at::einsum("hk,khd->hd", {scores.softmax(1), wide[1]}).flatten();
}

class CachedAttention : public OnEveryDevice {
 protected:
  struct Beam {
    const nn::KvCache* cache;
    std::vector<int64_t> slots;
    at::Tensor kv;  ///< all that it should see
  };

  Beam start(nn::KvCache& cache, int64_t rows, int64_t head_size, at::ScalarType type) const {
    const at::Tensor kv = random({rows, 2, kKvHeads, head_size}, type);
    const at::Tensor unused = at::full_like(kv, NAN);
    cache.keep_prompt(0, unused.select(1, 0), unused.select(1, 1));
    cache.keep_prompt(1, kv.select(1, 0), kv.select(1, 1));
    return {&cache, {}, kv};
  }

  /// On views of one product, as a layer gives them.
  void expect_step(std::vector<Beam>& beams, bool adds_rows) const {
    const at::Tensor& like = beams.front().kv;
    const at::Tensor qkv =
        random({std::ssize(beams), kQueriesPerKey + 2, kKvHeads, like.size(3)}, like.scalar_type());
    const at::Tensor q = qkv.narrow(1, 0, kQueriesPerKey).flatten(1, 2);
    const at::Tensor kv = qkv.narrow(1, kQueriesPerKey, 2);
    std::vector<nn::CachedSequences::Sequence> sequences;
    nn::Tensors expected;
    for (int64_t row = 0; row < std::ssize(beams); ++row) {
      Beam& beam = beams[row];
      if (adds_rows) beam.kv = at::cat({beam.kv, kv.narrow(0, row, 1)});
      sequences.push_back({beam.cache, beam.slots});
      expected.push_back(attend_in_fp64(q[row], beam.kv));
    }
    const nn::CachedSequences cached(sequences, device());
    const at::Tensor out =
        adds_rows ? cached.attend(1, q, kv.select(1, 0), kv.select(1, 1)) : cached.attend(1, q);
    EXPECT_TRUE(close(out, at::stack(expected), precision_of(q.scalar_type())))
        << q.sizes() << q.scalar_type();
  }
};

TEST_P(CachedAttention, BeamsSeeTheirPromptAndTheirOwnAncestors) {
  constexpr int64_t kLongPrompt = 301;
  constexpr int64_t kSteps = 3;
  for (const at::ScalarType type : float_types()) {
    for (const int64_t head_size : {6, 72}) {
      nn::KvCache shared(kCacheLayers, kLongPrompt + 2 * kSteps);
      nn::KvCache single(kCacheLayers, 1 + kSteps);
      const Beam root = start(shared, kLongPrompt, head_size, type);
      std::vector beams{root, root, start(single, 1, head_size, type)};
      for (int64_t step = 0; step < kSteps; ++step) {
        beams[step % 2] = beams[1 - step % 2];  // one beam dies, and the other forks
        beams[0].slots.push_back(kLongPrompt + 2 * step);
        beams[1].slots.push_back(kLongPrompt + 2 * step + 1);
        beams[2].slots.push_back(1 + step);
        expect_step(beams, /*adds_rows=*/true);
      }
    }
  }
}

TEST_P(CachedAttention, CrossAttentionKeepsNothing) {
  for (const int64_t states : {1, 256, 777}) {
    nn::KvCache audio(kCacheLayers, states);
    std::vector beams(2, start(audio, states, /*head_size=*/64, at::kFloat));
    expect_step(beams, /*adds_rows=*/false);
  }
}

SHARDVOX_ON_EVERY_DEVICE(CachedAttention);

}  // namespace
}  // namespace shardvox::tests
