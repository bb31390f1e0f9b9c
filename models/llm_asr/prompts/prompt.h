#pragma once

#include <set>
#include "data/manifests/utterance.h"
#include "engine/base/json.h"
#include "formats/tokenizer/tokenizer.h"
#include "models/llm_asr/config.h"
#include "models/llm_asr/prompts/language_resolver.h"

namespace shardvox::asr {

/// A log-probability that rules a token out, and that sums without becoming NaN.
inline constexpr float kImpossible = -1e30F;

/// The tokens around the audio, and those that are scored.
struct Turn {
  formats::TokenIds before;
  formats::TokenIds after;
  formats::TokenIds answer;  ///< ends in the stop token; empty for decoding
  bool timed = false;        ///< the answer has timestamps
  /// The target in place of the answer's first token, which stays the next input.
  std::optional<int64_t> first_label;
};

struct Transcript {
  std::string text;
  std::string language;  ///< if the model names it
};

/// Which tokens may come next in decoding. This base class allows any.
class TokenRules {
 public:
  virtual ~TokenRules() = default;

  /// Sets to kImpossible the log-probabilities of the tokens that may not follow `output`.
  virtual void constrain(const Turn& /*turn*/, const formats::TokenIds& /*output*/,
                         std::span<float> /*scores*/) const {}
  /// All that constrain() would rule out, which a GPU can then do itself. None if that takes more
  /// than a short list, so that every token's score is needed on the host.
  virtual std::optional<std::span<const int64_t>> ruled_out(
      const Turn& /*turn*/, const formats::TokenIds& /*output*/) const {
    return std::span<const int64_t>();
  }
  /// How many of a sequence's first tokens constrain() leaves no choice about.
  virtual int64_t forced_tokens(const Turn& /*turn*/) const { return 0; }
  /// Whether the rules can honour `model.no_speech = false`.
  virtual bool can_forbid_empty_text() const { return false; }
};

/// How a model is asked for a transcript, and how its answer is read. Training and decoding both
/// build their sequences from this. Any thread may use it.
class Prompt {
 public:
  virtual ~Prompt() = default;

  /// The two for_ methods throw InputError if the utterance's language does not suit the model. An
  /// empty text is trained as the family marks no speech.
  virtual Turn for_training(const data::Utterance& utterance) const = 0;
  virtual Turn for_decoding(const data::Utterance& utterance) const = 0;
  virtual Transcript read(const Turn& turn, formats::TokenIds output) const = 0;

  virtual bool stops(int64_t token) const = 0;
  virtual const TokenRules& rules() const = 0;

  /// Whether an utterance's "prompt", "instruction", "system" or "hotwords" reaches the model.
  virtual bool has_place_for(std::string_view field) const = 0;
  virtual const LanguageResolver& languages() const = 0;
  /// Whether the model names the language that it hears, when it is told none.
  virtual bool detects_language() const = 0;
  /// Whether only an utterance that states its language can be trained on.
  virtual bool needs_language() const = 0;
  /// What decoding could never write of this transcript, as `model.symbols` would name it.
  virtual std::set<std::string> suppressed_symbols_in(const std::string& /*transcript*/) const {
    return {};
  }
  /// A bound on the tokens that are not an utterance's own text.
  virtual int64_t most_tokens() const = 0;
  /// What a decoded sequence spends before its transcript.
  virtual int64_t lead_tokens(const Turn& turn) const = 0;
};

/// A prompt, with what was settled in making it.
struct ResolvedPrompt {
  std::unique_ptr<Prompt> prompt;
  /// Keys of Architecture, with the values that the prompt uses where the user gave none, or a
  /// preset's name.
  Json settings = Json::object();
  /// The keys of generation_config.json with which other runtimes ask as the prompt does.
  Json generation_settings = Json::object();
};

/// The tokenizer must outlive the result.
using PromptMaker = std::function<ResolvedPrompt(const formats::Tokenizer&, const Architecture&)>;

}  // namespace shardvox::asr
