#include "models/llm_asr/decoding/candidates.h"

#include "engine/nn/transfer.h"
#include "kernels/cpu.h"

namespace shardvox::asr {
namespace {

at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::empty(tensor.sizes(), at::dtype(tensor.scalar_type()).pinned_memory(true))
      .copy_(tensor);
}

/// What is left over is impossible.
Candidates scan_for_best(std::span<const float> scores, int64_t count) {
  Candidates best(count, {kImpossible, 0});
  float least = kImpossible;
  for (int64_t token = 0; token < std::ssize(scores); ++token) {
    if (!(scores[token] > least)) continue;
    best.pop_back();
    const auto position =
        std::ranges::upper_bound(best, scores[token], std::greater{}, &Candidate::log_probability);
    best.insert(position, {scores[token], token});
    least = best.back().log_probability;
  }
  return best;
}

std::vector<Candidates> choose_on_host(const at::Tensor& scores, int64_t count,
                                       const TokenRules& rules,
                                       const std::vector<Prefix>& prefixes) {
  const int64_t vocabulary = scores.size(1);
  const std::span all(scores.data_ptr<float>(), scores.numel());
  std::vector<Candidates> best(prefixes.size());
  kernels::parallel_for(std::ssize(best), 1, [&](int64_t row, int64_t /*end*/) {
    const std::span own = all.subspan(row * vocabulary, vocabulary);
    if (std::isnan(own.front())) {  // the softmax spreads one over its whole row
      best[row] = Candidates(count, {kNotFinite, 0});
      return;
    }
    rules.constrain(*prefixes[row].turn, *prefixes[row].tokens, own);
    best[row] = scan_for_best(own, count);
  });
  return best;
}

/// The indices in all rows' scores that `rules` exclude, unless some row needs the host.
std::optional<std::vector<int64_t>> indices_ruled_out(const TokenRules& rules,
                                                      const std::vector<Prefix>& prefixes,
                                                      int64_t vocabulary) {
  std::vector<int64_t> indices;
  for (int64_t row = 0; row < std::ssize(prefixes); ++row) {
    const auto tokens = rules.ruled_out(*prefixes[row].turn, *prefixes[row].tokens);
    if (!tokens) return std::nullopt;
    for (const int64_t token : *tokens) indices.push_back(row * vocabulary + token);
  }
  return indices;
}

std::vector<Candidates> choose_on_device(const at::Tensor& scores, int64_t count,
                                         const std::vector<int64_t>& ruled_out) {
  if (!ruled_out.empty())
    scores.view(-1).index_fill_(0, nn::upload(at::tensor(ruled_out), scores.device()), kImpossible);
  const auto [values, tokens] = scores.topk(count, 1);  // it takes NaN for the largest
  // One copy brings both, and fp64 holds either exactly.
  const at::Tensor both = on_host(at::stack({values.to(at::kDouble), tokens.to(at::kDouble)}));
  const auto found = both.accessor<double, 3>();
  std::vector<Candidates> best(scores.size(0));
  for (int64_t row = 0; row < std::ssize(best); ++row) {
    for (int64_t i = 0; i < count; ++i) {
      const auto score = static_cast<float>(found[0][row][i]);
      best[row].push_back({std::isnan(score) ? kNotFinite : std::max(score, kImpossible),
                           static_cast<int64_t>(found[1][row][i])});
    }
  }
  return best;
}

}  // namespace

std::vector<Candidates> best_candidates(const at::Tensor& logits, int64_t count,
                                        const TokenRules& rules,
                                        const std::vector<Prefix>& prefixes) {
  const at::Tensor scores = logits.log_softmax(1);
  count = std::min(count, scores.size(1));
  if (scores.is_cuda()) {
    if (const auto ruled_out = indices_ruled_out(rules, prefixes, scores.size(1)))
      return choose_on_device(scores, count, *ruled_out);
  }
  return choose_on_host(on_host(scores), count, rules, prefixes);
}

}  // namespace shardvox::asr
