#pragma once

#include "data/augment/augmentation.h"
#include "data/batches/balance.h"
#include "data/corpus/corpus.h"
#include "lora/config.h"
#include "models/llm_asr/families/family.h"

namespace shardvox::asr {

/// A speech encoder, a projector and a language model, as one list of units. Building it reads
/// configs and tensor headers; the engine reads the weights. Const methods suit any thread.
class SpeechLlm {
 public:
  SpeechLlm(const Architecture& architecture, std::uint64_t seed, int64_t slice_elements);
  SpeechLlm(const SpeechLlm&) = delete;
  SpeechLlm& operator=(const SpeechLlm&) = delete;
  ~SpeechLlm() = default;

  nn::Model& model() { return model_; }
  const nn::Model& model() const { return model_; }
  /// The architecture with ResolvedPrompt::settings filled in, and hub names pinned to their
  /// commits.
  const Architecture& architecture() const { return architecture_; }
  const Family& family() const { return family_; }
  const formats::Tokenizer& tokenizer() const { return tokenizer_; }
  /// Checksums of the base's weights, by the key that names it.
  const std::map<std::string, std::string>& bases() const { return bases_; }
  /// Checksums of the base's weights, configs and tokenizer.
  std::map<std::string, std::string> file_checksums() const;
  /// A base's weights, by the names of the parameters.
  Weights weights_of(const Base& base) const;
  const Prompt& prompt() const { return *prompt_.prompt; }
  const Json& generation_settings() const { return prompt_.generation_settings; }
  /// Gives a key of the request, such as data.language, this value. Returns false, and changes
  /// nothing, if the model cannot be asked so. No other thread may be using the prompt.
  bool try_to_ask(const std::string& key, const Json& value);
  /// Whether the base stores an output layer that its config would have it drop.
  bool base_has_own_head() const;
  const LongForm& long_form() const { return *family_.long_form; }
  /// The id of Architecture::stop_token, for a family that has one.
  int64_t stop_token() const { return tokenizer_.find(architecture_.stop_token).value_or(-1); }
  const Encoder& encoder() const { return *family_.encoder; }
  const Projector& projector() const { return *family_.projector; }
  const Decoder& decoder() const { return *family_.decoder; }

  lora::Targets adapter_targets() const;
  void add_adapters(lora::Specs specs);
  /// Adds the adapters to the weights that the model starts from, so that they cost nothing to run.
  void merge_adapters();
  const lora::Specs& adapters() const { return adapters_; }

  /// Checksums of the files of model.init and lora.init_from that it has started from, in any
  /// phase.
  const std::set<std::string>& starting_files() const { return starting_files_; }
  void add_starting_file(std::string checksum) { starting_files_.insert(std::move(checksum)); }

  /// Throws InputError, with the reason alone, if the example exceeds the encoder or the context.
  void check(const Example& example) const;
  bool fits(const Example& example) const;
  /// check(), for the utterances of a corpus that is trained on.
  data::Limits limits() const;
  /// The rows that an utterance's audio takes in the decoder's sequence.
  int64_t audio_rows(int64_t samples) const {
    return decoder().rows_for_audio(projector().tokens(samples));
  }
  /// The decoder's rows before the answer.
  int64_t prompt_rows(const Example& example) const;
  data::Load load_of(const Example& example) const;
  Shape feature_shape(const Example& example) const { return encoded_sizes(example).features; }

  /// Packs a micro-batch, which must outlive the computation on it, and takes the samples. On the
  /// meta device it needs none, only their number.
  std::unique_ptr<SpeechBatch> collate(std::vector<Example>& examples, at::Device device,
                                       const data::Augmentation& augmentation = {}) const;
  /// The text's part of collate().
  TextInput pack_text(const std::vector<Example>& examples, at::Device device) const;

  /// The units from a batch's audio to the projector's output.
  nn::UnitRange audio_units() const { return {0, first_decoder_unit_}; }
  /// The units after audio_units(), up to all but the last of nn::Vocabulary::add_loss().
  nn::UnitRange text_units() const { return {first_decoder_unit_, model_.units().size() - 1}; }

 private:
  EncodedSizes encoded_sizes(const Example& example) const {
    const int64_t samples = encoded_samples(example);
    return example.padding ? encoder().sizes_at_own_length(samples) : encoder().sizes(samples);
  }
  /// The samples that the encoder is given.
  int64_t encoded_samples(const Example& example) const {
    return std::min(example.utterance.samples + example.padding.value_or(0),
                    encoder().max_samples());
  }
  void use_prompt(Architecture architecture);
  bool is_untrained(int64_t token) const;
  void load_base(const Base& base);
  const Base& text_base() const { return *family_.base_of("decoder"); }
  Shape packed_feature_shape(const std::vector<Example>& examples) const;
  AudioInput pack_audio(std::vector<Example>& examples, at::Device device,
                        const data::Augmentation& augmentation) const;
  /// A dropout key for each row of each example, which no batch-mate affects. Undefined without
  /// dropout.
  at::Tensor row_keys(const std::vector<Example>& examples, const std::vector<int64_t>& lengths,
                      at::Device device) const;

  Architecture architecture_;
  Family family_;
  nn::Model model_;
  std::size_t first_decoder_unit_ = 0;

  formats::Tokenizer tokenizer_;
  ResolvedPrompt prompt_;
  lora::Specs adapters_;
  std::set<std::string> starting_files_;
  std::map<std::string, std::string> bases_;
};

}  // namespace shardvox::asr
