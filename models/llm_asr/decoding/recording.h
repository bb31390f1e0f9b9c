#pragma once

#include "models/llm_asr/decoding/search.h"

namespace shardvox::asr {

/// Part of a transcript, with its times in seconds from the start of the utterance.
struct Piece {
  double start;
  double end;
  std::string text;
  double confidence = 0;
};

struct Hypothesis {
  std::string text;
  std::string language;
  std::vector<Piece> pieces;  ///< several if the audio was cut at pauses or by timestamps
  bool cut = false;           ///< some piece did not end by itself
  std::string problem;        ///< why there is no text
  double confidence = 0;
  double label_loss = 0;  ///< per token of the utterance's own text, if that was asked for
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Piece, start, end, text, confidence)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hypothesis, text, language, pieces, cut, problem, confidence,
                                   label_loss)

/// An utterance of any length, which is decoded as one or more examples.
class Recording {
 public:
  virtual ~Recording() = default;

  /// Whether an example can be decoded now. It may have to wait for the one before.
  virtual bool has_example() const = 0;
  virtual Example take_example() = 0;
  /// Takes the result of the example that take_example() gave after `index` others.
  virtual void add_result(std::size_t index, const Transcript& transcript,
                          const Decoded& decoded) = 0;
  /// Whether every example has its result.
  virtual bool done() const = 0;

  Hypothesis hypothesis() const;

 protected:
  /// Adds to the totals of the hypothesis.
  void count(const Decoded& decoded);

  Hypothesis hypothesis_;  ///< without its text and its confidence

 private:
  Likelihood likelihood_;
};

/// The most samples in a piece that is cut at pauses.
inline int64_t longest_piece(const SpeechLlm& llm, const DecodeConfig& config) {
  return std::min(llm.encoder().max_samples(), config.piece_samples());
}

/// Cuts the audio at pauses into pieces of at most `most_samples`. `llm` must outlive the result.
/// Throws InputError if the model cannot take a piece.
std::unique_ptr<Recording> decode_by_pauses(const SpeechLlm& llm, const data::Utterance& utterance,
                                            std::vector<float> samples, int64_t most_samples);

/// Appends `more` with a space between, except inside Chinese.
void append_text(std::string& text, const std::string& more);

}  // namespace shardvox::asr
