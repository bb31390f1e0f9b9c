#pragma once

#include "lora/config.h"
#include "models/llm_asr/config.h"
#include "models/llm_asr/data/balance.h"
#include "models/llm_asr/data/manifest.h"
#include "models/llm_asr/decoder/decoder.h"
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/hub/repository.h"
#include "models/llm_asr/text/prompt.h"

namespace shardvox::asr {

/// An utterance in a batch.
struct Example {
  const Utterance* utterance;
  TokenIds answer;  ///< empty for decoding
  /// Keys its dropout. Without one, as in validation, there is none.
  std::optional<std::uint64_t> noise;
};

/// A speech encoder, a projector and a language model, as one list of units. Building it reads
/// configs and tensor headers; the engine reads the weights. Const methods suit any thread.
class SpeechLlm {
 public:
  SpeechLlm(const Architecture& architecture, std::uint64_t seed, int64_t slice_elements,
            Activity& activity);
  SpeechLlm(const SpeechLlm&) = delete;
  SpeechLlm& operator=(const SpeechLlm&) = delete;
  ~SpeechLlm() = default;

  nn::Model& model() { return model_; }
  const nn::Model& model() const { return model_; }
  /// With the stop token filled in, and hub names pinned to their commits.
  const Architecture& architecture() const { return architecture_; }
  /// Checksums of the base's weights, by the key that names it.
  const std::map<std::string, std::string>& bases() const { return bases_; }
  /// Those, and checksums of its configs and tokenizer.
  std::map<std::string, std::string> file_checksums() const;
  /// The base's weight files that were looked for and not found.
  const std::vector<std::string>& absent_files() const { return absent_files_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const Prompt& prompt() const { return prompt_; }
  const Decoder& decoder() const { return decoder_; }

  lora::Targets adapter_targets() const;
  void add_adapters(lora::Specs specs);
  const lora::Specs& adapters() const { return adapters_; }

  /// Throws InputError if the utterance is too long for the encoder or the context.
  void check(const Utterance& utterance) const;
  /// The decoder's rows before the answer.
  int64_t prompt_rows(const Utterance& utterance) const;
  Load load_of(const Example& example) const;
  /// By unit, for a micro-batch.
  std::vector<UnitMemory> memory_of(const std::vector<Example>& examples) const;
  /// Of its features.
  int64_t input_bytes(const Example& example) const;

  /// Reads the audio and packs a micro-batch, which must outlive the computation on it.
  std::unique_ptr<SpeechBatch> collate(const std::vector<Example>& examples,
                                       at::Device device) const;

 private:
  Decoder add_projector_and_decoder(int64_t slice_elements);
  std::unique_ptr<SpeechBatch> pack(const std::vector<Example>& examples, at::Device device) const;
  std::string stop_token() const;
  void load_base(const std::string& key, const Repository& files, const Weights& weights);

  Architecture architecture_;
  Repository encoder_files_;
  Repository decoder_files_;
  nn::Model model_;
  WhisperEncoder encoder_;
  Decoder decoder_;
  Tokenizer tokenizer_;
  Prompt prompt_;
  lora::Specs adapters_;
  std::vector<std::string> absent_files_;
  std::map<std::string, std::string> bases_;
};

}  // namespace shardvox::asr
