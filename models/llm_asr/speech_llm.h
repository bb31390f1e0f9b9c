#pragma once

#include "data/augment/augmentation.h"
#include "data/batches/balance.h"
#include "data/corpus/corpus.h"
#include "lora/config.h"
#include "models/llm_asr/families/family.h"

namespace shardvox::asr {

/// An utterance that is part of a longer example.
struct Clip {
  data::Utterance utterance;
  int64_t offset = 0;  ///< in samples
};

/// An utterance in a batch.
struct Example {
  data::Utterance utterance;
  Turn turn;
  std::vector<float> samples;  ///< once they have been read
  /// Keys its dropout and its masks. Without one, as in validation, there are none.
  std::optional<std::uint64_t> random_key;
  /// If set, Family::unpadded_encoder takes it with only this many samples of silence after it.
  std::optional<int64_t> padding;
  /// If there are any, its audio is these in silence, and `utterance` only gives the length.
  std::vector<Clip> clips;
  /// Its audio is noise or silence, and `utterance` only gives the length.
  bool is_made_up = false;
};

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
  /// With the prompt and the stop token filled in, and hub names pinned to their commits.
  const Architecture& architecture() const { return architecture_; }
  const Family& family() const { return family_; }
  const formats::Tokenizer& tokenizer() const { return tokenizer_; }
  /// Checksums of the base's weights, by the key that names it.
  const std::map<std::string, std::string>& bases() const { return bases_; }
  /// Those, and checksums of its configs and tokenizer.
  std::map<std::string, std::string> file_checksums() const;
  /// A base's weights, by the names of the parameters.
  Weights weights_of(const Base& base) const;
  const Prompt& prompt() const { return *prompt_; }
  /// The id of Architecture::stop_token, for a family that has one.
  int64_t stop_token() const { return tokenizer_.find(architecture_.stop_token).value_or(-1); }
  const Encoder& encoder() const { return *family_.encoder; }
  const Projector& projector() const { return *family_.projector; }
  const Decoder& decoder() const { return *family_.decoder; }

  lora::Targets adapter_targets() const;
  void add_adapters(lora::Specs specs);
  /// Adds them to the weights that the model starts from, so that they cost nothing to run.
  void merge_adapters();
  const lora::Specs& adapters() const { return adapters_; }

  /// Checksums of the files of model.init and lora.init_from that it has started from, in any
  /// phase.
  const std::set<std::string>& starting_files() const { return starting_files_; }
  void add_starting_file(std::string checksum) { starting_files_.insert(std::move(checksum)); }

  /// Throws InputError, with the reason alone, if it does not fit the encoder or the context.
  void check(const Example& example) const;
  bool fits(const Example& example) const;
  /// That check, for the utterances of a corpus that is trained on.
  data::Limits limits() const;
  /// The rows that an utterance's audio takes in the decoder's sequence.
  int64_t audio_rows(int64_t samples) const {
    return decoder().cross_attends() ? 0 : projector().tokens(samples);
  }
  /// The decoder's rows before the answer.
  int64_t prompt_rows(const Example& example) const;
  data::Load load_of(const Example& example) const;
  Shape feature_shape(const Example& example) const {
    return encoder_for(example).feature_shape(encoded_samples(example));
  }

  /// Packs a micro-batch, which must outlive the computation on it, and takes the samples. On the
  /// meta device it needs none, only their number.
  std::unique_ptr<SpeechBatch> collate(std::vector<Example>& examples, at::Device device,
                                       const data::Augmentation& augmentation = {}) const;
  /// The text's part of that.
  TextInput pack_text(const std::vector<Example>& examples, at::Device device) const;

  /// From a batch's audio to the projector's output.
  nn::UnitRange audio_units() const { return {0, first_decoder_unit_}; }
  /// From that and the batch's text to all but the last unit of nn::Vocabulary::add_loss().
  nn::UnitRange text_units() const { return {first_decoder_unit_, model_.units().size() - 1}; }

 private:
  const Encoder& encoder_for(const Example& example) const {
    return example.padding ? *family_.unpadded_encoder : encoder();
  }
  /// What that encoder is given.
  int64_t encoded_samples(const Example& example) const {
    return std::min(example.utterance.samples + example.padding.value_or(0),
                    encoder().max_samples());
  }
  void load_base(const Base& base);
  const Base& text_base() const { return *family_.base_of("decoder"); }
  AudioInput pack_audio(std::vector<Example>& examples, at::Device device,
                        const data::Augmentation& augmentation) const;
  /// One for each row of each example, which no batch-mate affects. Undefined without dropout.
  at::Tensor row_keys(const std::vector<Example>& examples, const std::vector<int64_t>& lengths,
                      at::Device device) const;

  Architecture architecture_;
  Family family_;
  nn::Model model_;
  std::size_t first_decoder_unit_ = 0;

  formats::Tokenizer tokenizer_;
  std::unique_ptr<Prompt> prompt_;
  lora::Specs adapters_;
  std::set<std::string> starting_files_;
  std::map<std::string, std::string> bases_;
};

}  // namespace shardvox::asr
