#include "models/llm_asr/decoding/greedy.h"

#include "models/llm_asr/decoder/kv_cache.h"
#include "models/llm_asr/text/error_rate.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kSpareTokens = 8;

struct Sequence {
  std::size_t example;
  int64_t prompt_rows;
  int64_t limit;
  TokenIds tokens;
};

/// The hidden states after each sequence's newest token.
at::Tensor advance(const SpeechLlm& llm, const std::vector<Sequence>& sequences, KvCache& cache,
                   at::Device device) {
  std::vector<int64_t> positions;
  std::vector<std::pair<int64_t, int64_t>> tokens;
  for (const Sequence& sequence : sequences) {
    tokens.emplace_back(sequence.tokens.back(), std::ssize(positions));
    positions.push_back(sequence.prompt_rows + std::ssize(sequence.tokens) - 1);
  }
  SpeechBatch step;
  step.text.tokens = {std::move(tokens), device};
  step.text.cache = &cache;
  llm.decoder().set_positions(step.text, positions, device);
  cache.begin_step(positions, device);
  return llm.decoder().run_text(step);
}

/// The hidden states at the end of each prompt.
at::Tensor hidden_states(const SpeechLlm& llm, const SpeechBatch& batch, Activity& activity) {
  nn::Tensors x;
  for (std::size_t unit = 0; unit < llm.decoder().hidden_units(); ++unit) {
    x = llm.model().units()[unit].forward(std::move(x), batch);
    activity.tick();
  }
  return x[0];
}

}  // namespace

std::vector<Hypothesis> decode_greedily(const SpeechLlm& llm, const std::vector<Example>& examples,
                                        SpeechBatch& batch, const DecodeConfig& config,
                                        Activity& activity) {
  std::vector<Sequence> active;
  int64_t capacity = 0;
  for (const Example& example : examples) {
    const int64_t rows = llm.prompt_rows(*example.utterance);
    const auto spoken =
        static_cast<int64_t>(example.utterance->seconds() * config.max_tokens_per_second);
    active.push_back({active.size(),
                      rows,
                      std::min(spoken + kSpareTokens, llm.decoder().config().context - rows),
                      {}});
    capacity = std::max(capacity, rows + active.back().limit);
  }
  KvCache cache(capacity);
  batch.text.cache = &cache;
  at::Tensor hidden = hidden_states(llm, batch, activity);
  batch.text.cache = nullptr;

  std::vector<Hypothesis> hypotheses(examples.size());
  while (true) {
    const at::Tensor best = llm.decoder().logits(hidden).argmax(1).cpu();
    std::vector<Sequence> going;
    std::vector<int64_t> places;
    for (int64_t place = 0; place < std::ssize(active); ++place) {
      Sequence& sequence = active[place];
      const int64_t token = best.const_data_ptr<int64_t>()[place];
      const bool stopped = token == llm.prompt().stop();
      if (!stopped) sequence.tokens.push_back(token);
      if (stopped || std::ssize(sequence.tokens) >= sequence.limit) {
        hypotheses[sequence.example] = {tidy_spaces(llm.tokenizer().decode(sequence.tokens)),
                                        !stopped};
      } else {
        going.push_back(std::move(sequence));
        places.push_back(place);
      }
    }
    if (going.empty()) return hypotheses;
    if (going.size() < active.size()) cache.keep(places);
    active = std::move(going);
    hidden = advance(llm, active, cache, hidden.device());
    activity.tick();
  }
}

}  // namespace shardvox::asr
