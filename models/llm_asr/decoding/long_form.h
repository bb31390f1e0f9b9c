#pragma once

#include "data/manifests/utterance.h"
#include "models/llm_asr/decoding/config.h"

namespace shardvox::asr {

class Recording;
class SpeechLlm;

/// A family's way to decode audio of any length. This base class cuts it at pauses.
class LongForm {
 public:
  virtual ~LongForm() = default;

  /// `llm` must outlive the result. Throws InputError if the model cannot take the utterance.
  virtual std::unique_ptr<Recording> open(const SpeechLlm& llm, const data::Utterance& utterance,
                                          std::vector<float> samples,
                                          const DecodeConfig& config) const;
  /// The most samples in an example of a recording from open().
  virtual int64_t longest_example(const SpeechLlm& llm, const DecodeConfig& config) const;
  /// Throws InputError if `config` asks for what this way of decoding cannot do.
  virtual void check(const DecodeConfig& config) const;
  /// Turns on whatever gives shorter pieces than `decode.piece_seconds` alone does.
  virtual void ask_for_subtitles(DecodeConfig& /*config*/) const {}
};

}  // namespace shardvox::asr
