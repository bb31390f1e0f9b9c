#include "models/llm_asr/decoding/search.h"

#include "models/llm_asr/decoders/kv_cache.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kSpareTokens = 8;
constexpr int64_t kLongestPhrase = 32;
constexpr int64_t kSpareCandidates = 3;  // beams that end make room for others

struct Beam {
  hub::TokenIds tokens;
  double score = 0;
  int64_t row = 0;  ///< of the cache, which it continues
};

/// How many of the last tokens are further copies of a phrase that has come too often.
int64_t looped_tokens(const hub::TokenIds& tokens, int64_t max_repeats) {
  if (max_repeats == 0) return 0;
  const int64_t longest = std::min(kLongestPhrase, std::ssize(tokens) / (max_repeats + 1));
  for (int64_t phrase = 1; phrase <= longest; ++phrase) {
    const int64_t repeated = phrase * max_repeats;
    if (std::equal(tokens.rbegin(), tokens.rbegin() + repeated, tokens.rbegin() + phrase))
      return repeated;
  }
  return 0;
}

/// The beam search of one utterance.
struct Search {
  const Turn& turn;
  int64_t prompt_rows;
  int64_t limit;
  std::vector<Beam> beams;
  std::multimap<double, Decoded, std::greater<>> ended;

  /// `scores` and `ids` are the likeliest next tokens of each row of the cache.
  void extend(const at::Tensor& scores, const at::Tensor& ids, const Prompt& prompt,
              const DecodeConfig& config) {
    std::multimap<double, std::pair<const Beam*, int64_t>, std::greater<>> options;
    std::vector<Beam> before;
    before.swap(beams);
    for (const Beam& beam : before) {
      for (int64_t i = beam.row * ids.size(1); i < (beam.row + 1) * ids.size(1); ++i)
        options.emplace(beam.score + scores.const_data_ptr<float>()[i],
                        std::pair{&beam, ids.const_data_ptr<int64_t>()[i]});
    }
    int64_t place = 0;
    for (const auto& [score, option] : options) {
      if (std::ssize(beams) == config.beams || (place > 0 && score <= kImpossible)) break;
      hub::TokenIds tokens = option.first->tokens;
      tokens.push_back(option.second);
      const int64_t length = std::ssize(tokens);
      const bool stopped = prompt.stops(option.second);
      const int64_t dropped = stopped ? 1 : looped_tokens(tokens, config.max_repeats);
      const bool leads = place < config.beams;
      place += 1;
      if (dropped == 0 && length < limit) {
        beams.push_back({std::move(tokens), score, option.first->row});
      } else if (leads) {
        tokens.resize(length - dropped);
        ended.emplace(
            score / std::pow(length, config.length_penalty),
            Decoded{std::move(tokens), !stopped, {score, length - prompt.forced_tokens(turn)}});
      }
    }
    if (std::ssize(ended) >= config.beams) beams.clear();
  }
};

/// The hidden states after each beam's newest token; undefined if there are no beams.
at::Tensor advance(const SpeechLlm& llm, std::vector<Search>& searches, KvCache& cache,
                   const at::Tensor& before) {
  std::vector<int64_t> rows;
  std::vector<int64_t> positions;
  std::vector<std::pair<int64_t, int64_t>> tokens;
  bool moved = false;
  for (Search& search : searches) {
    for (Beam& beam : search.beams) {
      const int64_t row = std::ssize(rows);
      moved = moved || beam.row != row;
      rows.push_back(beam.row);
      beam.row = row;
      tokens.emplace_back(beam.tokens.back(), row);
      positions.push_back(search.prompt_rows + std::ssize(beam.tokens) - 1);
    }
  }
  if (rows.empty()) return {};
  if (moved || std::ssize(rows) != before.size(0)) cache.keep(rows);
  SpeechBatch step;
  step.text.tokens = {std::move(tokens), before.device()};
  step.text.cache = &cache;
  llm.decoder().set_positions(step.text, positions, before.device());
  cache.begin_step(positions, before.device());
  return llm.decoder().continue_text(llm.model(), step);
}

/// Log-probabilities, with a row for each beam.
at::Tensor next_token_scores(const SpeechLlm& llm, const std::vector<Search>& searches,
                             const at::Tensor& hidden) {
  at::Tensor scores = llm.decoder().logits(hidden).to(at::kFloat).log_softmax(1);
  scores.nan_to_num_(kImpossible, {}, kImpossible);
  if (!llm.prompt().constrains()) return scores;
  scores = scores.cpu().contiguous();
  const std::span all(scores.data_ptr<float>(), scores.numel());
  const int64_t vocabulary = scores.size(1);
  for (const Search& search : searches) {
    for (const Beam& beam : search.beams)
      llm.prompt().constrain(search.turn, beam.tokens,
                             all.subspan(beam.row * vocabulary, vocabulary));
  }
  return scores;
}

}  // namespace

std::vector<Decoded> search(const SpeechLlm& llm, const std::vector<Example>& examples,
                            SpeechBatch& batch, const nn::Activations& audio,
                            const DecodeConfig& config, Activity& activity) {
  std::vector<Search> searches;
  int64_t capacity = 0;
  for (const Example& example : examples) {
    const int64_t rows = llm.prompt_rows(example);
    const auto spoken =
        static_cast<int64_t>(example.utterance.seconds() * config.max_tokens_per_second);
    const int64_t limit = std::min(spoken + kSpareTokens + llm.prompt().lead_tokens(example.turn),
                                   llm.decoder().context() - rows);
    searches.push_back({example.turn, rows, limit, {{.row = std::ssize(searches)}}});
    capacity = std::max(capacity, rows + limit);
  }
  KvCache cache(capacity);
  batch.text.cache = &cache;
  at::Tensor hidden = llm.hidden_states(batch, audio, activity);
  batch.text.cache = nullptr;

  while (hidden.defined()) {
    const at::Tensor all = next_token_scores(llm, searches, hidden);
    const auto [best, tokens] = all.topk(std::min(config.beams + kSpareCandidates, all.size(1)), 1);
    const at::Tensor scores = best.cpu().contiguous();
    const at::Tensor ids = tokens.cpu().contiguous();
    for (Search& each : searches) each.extend(scores, ids, llm.prompt(), config);
    hidden = advance(llm, searches, cache, hidden);
    activity.tick();
  }
  std::vector<Decoded> results;
  results.reserve(searches.size());
  for (const Search& each : searches) results.push_back(each.ended.begin()->second);
  return results;
}

}  // namespace shardvox::asr
