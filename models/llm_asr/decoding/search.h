#pragma once

#include "models/llm_asr/decoding/config.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// The tokens that a transcript may have beyond `decode.max_tokens_per_second`.
inline constexpr int64_t kSpareTokens = 8;

/// The log-probability of every candidate after a NaN. No sum of kImpossible comes near it.
inline constexpr float kNotFinite = std::numeric_limits<float>::lowest();

/// The likelihood of the tokens that a model chose, the stop token included.
struct Likelihood {
  double log_probability = 0;
  int64_t tokens = 0;

  void add(const Likelihood& more) {
    log_probability += more.log_probability;
    tokens += more.tokens;
  }
  /// The geometric mean of the tokens' probabilities.
  double confidence() const {
    return std::exp(log_probability / static_cast<double>(std::max<int64_t>(1, tokens)));
  }
};

struct Decoded {
  formats::TokenIds tokens;
  bool cut = false;  ///< it reached the length bound or a loop, not the stop token
  Likelihood likelihood;

  /// False if the model gave NaN for any of its tokens.
  bool is_finite() const { return likelihood.log_probability > kNotFinite; }
};

struct Candidate {
  float log_probability;
  int64_t token;
};

/// The likeliest next tokens of one beam.
using Candidates = std::vector<Candidate>;

/// The beam search for one example, which has no answer. It is done once as many sequences have
/// ended as there are beams.
class Search {
 public:
  struct Beam {
    formats::TokenIds tokens;
    std::vector<int64_t> slots;  ///< in the cache, one for each token
    double score = 0;
  };

  /// `llm` and `config` must outlive it.
  Search(const SpeechLlm& llm, const Example& example, const DecodeConfig& config);
  /// `limit` bounds a beam's tokens. `prompt` and `config` must outlive it.
  Search(const Prompt& prompt, Turn turn, int64_t prompt_rows, int64_t limit,
         const DecodeConfig& config);

  /// How many candidates extend() wants for each beam.
  static int64_t candidates_wanted(const DecodeConfig& config);

  const Turn& turn() const { return turn_; }
  /// The beams that go on. The first, before any extend(), has no tokens.
  const std::vector<Beam>& beams() const { return beams_; }
  /// The most slots that the prompt and the beams can take.
  int64_t capacity() const { return prompt_rows_ + (limit_ - 1) * config_->beams; }
  /// The position of the beams' newest tokens in their sequences.
  int64_t position() const { return prompt_rows_ + std::ssize(beams_.front().tokens) - 1; }

  /// Takes the candidates of each beam.
  void extend(std::span<const Candidates> candidates);
  bool done() const { return beams_.empty(); }
  const Decoded& result() const { return ended_.begin()->second; }

 private:
  const Prompt* prompt_;
  const DecodeConfig* config_;
  Turn turn_;
  int64_t prompt_rows_;
  int64_t limit_;  ///< on a beam's tokens
  std::vector<Beam> beams_{1};
  std::multimap<double, Decoded, std::greater<>> ended_;
};

}  // namespace shardvox::asr
