#include "models/llm_asr/decoding/search.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kLongestPhrase = 32;
constexpr int64_t kSpareCandidates = 3;  // beams that end make room for others

/// How many of the last tokens are further copies of a phrase that has come too often.
int64_t looped_tokens(const formats::TokenIds& tokens, int64_t max_repeats) {
  if (max_repeats == 0) return 0;
  const int64_t longest = std::min(kLongestPhrase, std::ssize(tokens) / (max_repeats + 1));
  for (int64_t phrase = 1; phrase <= longest; ++phrase) {
    const int64_t repeated = phrase * max_repeats;
    if (std::equal(tokens.rbegin(), tokens.rbegin() + repeated, tokens.rbegin() + phrase))
      return repeated;
  }
  return 0;
}

int64_t token_limit(const SpeechLlm& llm, const Example& example, const DecodeConfig& config) {
  const auto spoken =
      static_cast<int64_t>(example.utterance.seconds() * config.max_tokens_per_second);
  return std::min(spoken + kSpareTokens + llm.prompt().lead_tokens(example.turn),
                  llm.decoder().context() - llm.prompt_rows(example));
}

}  // namespace

Search::Search(const SpeechLlm& llm, const Example& example, const DecodeConfig& config)
    : Search(llm.prompt(), example.turn, llm.prompt_rows(example),
             token_limit(llm, example, config), config) {}

Search::Search(const Prompt& prompt, Turn turn, int64_t prompt_rows, int64_t limit,
               const DecodeConfig& config)
    : prompt_(&prompt),
      config_(&config),
      turn_(std::move(turn)),
      prompt_rows_(prompt_rows),
      limit_(limit) {}

int64_t Search::candidates_wanted(const DecodeConfig& config) {
  return config.beams + kSpareCandidates;
}

void Search::extend(std::span<const Candidates> candidates) {
  struct Option {
    const Beam* beam;
    int64_t token;
  };
  std::vector<Beam> before;
  before.swap(beams_);
  std::multimap<double, Option, std::greater<>> options;
  for (std::size_t i = 0; i < before.size(); ++i) {
    for (const auto& [log_probability, token] : candidates[i])
      options.emplace(before[i].score + log_probability, Option{&before[i], token});
  }

  const int64_t width = config_->beams;
  int64_t ranking = 0;
  for (const auto& [score, option] : options) {
    if (std::ssize(beams_) == width || (ranking > 0 && score <= kImpossible)) break;
    formats::TokenIds tokens = option.beam->tokens;
    tokens.push_back(option.token);
    const int64_t length = std::ssize(tokens);
    const bool stopped = prompt_->stops(option.token);
    const int64_t dropped = stopped ? 1 : looped_tokens(tokens, config_->max_repeats);
    const bool leads = ranking < width;
    ranking += 1;
    if (dropped == 0 && length < limit_) {
      // A beam takes over its parent's slots, so nothing in the cache moves.
      std::vector<int64_t> slots = option.beam->slots;
      slots.push_back(prompt_rows_ + (length - 1) * width + std::ssize(beams_));
      beams_.push_back({std::move(tokens), std::move(slots), score});
    } else if (leads) {
      tokens.resize(length - dropped);
      const Likelihood likelihood{score, length - prompt_->rules().forced_tokens(turn_)};
      ended_.emplace(score / std::pow(length, config_->length_penalty),
                     Decoded{std::move(tokens), !stopped, likelihood});
    }
  }
  if (std::ssize(ended_) >= width) beams_.clear();
}

}  // namespace shardvox::asr
