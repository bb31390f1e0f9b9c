#pragma once

#include <list>

#include "models/llm_asr/decoding/search.h"

namespace shardvox::asr {

/// Runs some of a model's units, wherever their parameters are kept.
using Forward = std::function<nn::Activations(nn::UnitRange, const SpeechBatch&, nn::Activations)>;

/// The examples that are being decoded together. One that ends leaves at once, with its caches, and
/// others may join between any two tokens.
class RunningBatch {
 public:
  /// Gets an example's result when it ends.
  using Receiver = std::function<void(const Transcript&, const Decoded&)>;

  /// `llm` and `config` must outlive it.
  RunningBatch(const SpeechLlm& llm, const DecodeConfig& config, Forward forward)
      : llm_(llm), config_(config), forward_(std::move(forward)) {}

  int64_t size() const { return std::ssize(members_); }

  /// Runs the prompts of `examples`, and chooses their first tokens. `batch` is what
  /// SpeechLlm::collate() made of them, and `audio` what SpeechLlm::audio_units() made of that.
  void join(const std::vector<Example>& examples, std::vector<Receiver> receivers,
            SpeechBatch& batch, const nn::Activations& audio);
  /// Chooses the next token of every beam.
  void step();

  /// For a rehearsal: makes the tensors that join() and step() would, and chooses no token.
  void rehearse_join(const std::vector<Example>& examples, SpeechBatch& batch,
                     const nn::Activations& audio);
  void rehearse_step() const;

 private:
  struct Member {
    Search search;
    nn::KvCache text;
    std::optional<nn::KvCache> audio;
    Receiver receiver;
  };
  using Members = std::list<Member>;

  /// Returns the logits after each prompt.
  at::Tensor run_prompts(Members& joining, const std::vector<Example>& examples, SpeechBatch& batch,
                         const nn::Activations& audio);
  /// `logits` has a row for each beam of `members`. Members that end are removed.
  void choose_tokens(Members& members, const at::Tensor& logits) const;

  const SpeechLlm& llm_;
  const DecodeConfig& config_;
  Forward forward_;
  Members members_;
  at::Tensor no_audio_;  ///< the projector's output for none
};

}  // namespace shardvox::asr
