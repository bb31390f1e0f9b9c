#include "models/llm_asr/speech_llm.h"

#include "engine/base/hash.h"
#include "lora/adapter.h"
#include "hub/tokenizer/tokenizer_files.h"

namespace shardvox::asr {

SpeechLlm::SpeechLlm(const Architecture& architecture, std::uint64_t seed, int64_t slice_elements,
                     Activity& activity)
    : architecture_(architecture),
      family_(open_family(architecture, activity)),
      model_(seed),
      decoder_(add_tower_and_decoder(slice_elements)),
      tokenizer_(hub::read_tokenizer(family_.bases.back().files, family_.bases.back().text_folder)),
      prompt_(tokenizer_, choose_prompt(), architecture.language.value_or("")) {
  if (tokenizer_.size() > decoder_.config().vocabulary) {
    throw InputError(
        "{}: its tokenizer has {} tokens, more than vocab_size = {}; use the model's own "
        "tokenizer.json",
        family_.bases.back().key, tokenizer_.size(), decoder_.config().vocabulary);
  }
  for (const Base& base : family_.bases) load_base(base);
  if (family_.bases.size() == 1) {
    architecture_.pretrained = family_.bases.front().files.pinned();
  } else {
    architecture_.encoder = family_.bases.front().files.pinned();
    architecture_.decoder = family_.bases.back().files.pinned();
  }
}

Decoder SpeechLlm::add_tower_and_decoder(int64_t slice_elements) {
  DecoderConfig config(family_.decoder);
  tower_ = family_.add_tower(model_, config.width);
  return {model_, std::move(config), slice_elements};
}

PromptStyle SpeechLlm::choose_prompt() {
  PromptStyle style = family_.prompt;
  if (!architecture_.prompt.empty() && !style.use_preset(architecture_.prompt))
    style.text = architecture_.prompt;
  if (!architecture_.stop_token.empty()) style.stop_token = architecture_.stop_token;
  if (style.stop_token.empty())
    style.stop_token = tokenizer_.token(decoder_.config().eos.value_or(-1));
  if (style.stop_token.empty())
    throw InputError("the decoder's config.json has no usable eos_token_id; set model.stop_token");
  architecture_.prompt = style.text;
  architecture_.stop_token = style.stop_token;
  return style;
}

void SpeechLlm::load_base(const Base& base) {
  const Weights weights = decoder_.tidy(base.naming.to_own(base.stored));
  const std::vector<std::string> unused = model_.load(weights, nn::Parameter::Origin::base);
  if (!unused.empty()) {
    throw InputError(
        "{}: {} has tensors that its {} does not describe, or of a kind that is not supported: {}",
        base.key, weights.at(unused.front()).origin, base.config_file, list_some(unused, 4));
  }
  bases_[base.key] = sample_checksum(weights);
}

std::map<std::string, std::string> SpeechLlm::file_checksums() const {
  std::map<std::string, std::string> sums;
  for (const Base& base : family_.bases) {
    sums["the checksum of the weights of " + base.key] = bases_.at(base.key);
    sums[fmt::format("the checksum of {} of {}", base.config_file, base.key)] =
        to_hex(hash_file(base.files.find(base.config_file).value(), [] {}));
  }
  const Base& text = family_.bases.back();
  if (const auto file = text.files.find(text.text_folder + "tokenizer.json"))
    sums["the checksum of tokenizer.json"] = to_hex(hash_file(*file, [] {}));
  return sums;
}

lora::Targets SpeechLlm::adapter_targets() const {
  return {family_.scopes, lora::adaptable(model_)};
}

void SpeechLlm::add_adapters(lora::Specs specs) {
  adapters_ = std::move(specs);
  lora::inject(model_, adapters_);
}

int64_t SpeechLlm::prompt_rows(const Example& example) const {
  return std::ssize(example.turn.before) + tower_->tokens(example.utterance.samples) +
         std::ssize(example.turn.after);
}

void SpeechLlm::check(const Example& example) const {
  const data::Utterance& utterance = example.utterance;
  if (utterance.samples > tower_->max_samples())
    throw InputError("{} lasts {:.2f} s, and the encoder takes at most {} s; split the recording",
                     utterance.audio.path, utterance.seconds(),
                     tower_->max_samples() / data::kSampleRate);
  if (tower_->tokens(utterance.samples) == 0)
    throw InputError("{} lasts {:.3f} s, too short for one token of audio", utterance.audio.path,
                     utterance.seconds());
  if (prompt_rows(example) + std::max<int64_t>(1, std::ssize(example.turn.answer)) >
      decoder_.config().context)
    throw InputError(
        "the prompt, audio and transcript of {} exceed the decoder's context of {} tokens; split "
        "the recording",
        utterance.key, decoder_.config().context);
}

data::Demands SpeechLlm::demands() const {
  // A byte is seldom more than a token, which spares most transcripts the tokenizer here.
  const auto surely_fits = [this](int64_t samples, int64_t text_bytes) {
    const int64_t tokens = tower_->tokens(samples);
    return samples <= tower_->max_samples() && tokens > 0 &&
           tokens + prompt_.most_tokens() + 2 * text_bytes <= decoder_.config().context;
  };
  return {.surely_fits = surely_fits, .check = [this](const data::Utterance& utterance) {
            check({utterance, prompt_.for_training(utterance)});
          }};
}

data::Load SpeechLlm::load_of(const Example& example) const {
  const int64_t samples = example.utterance.samples;
  const int64_t labels = std::ssize(example.turn.answer);
  // The decoder always runs backward as well, and the encoder seldom does.
  return {tower_->cost(samples) + 2.5 * decoder_.cost(prompt_rows(example) + labels, labels),
          static_cast<double>(tower_->held_samples(samples)) / data::kSampleRate};
}

std::vector<UnitMemory> SpeechLlm::memory_of(const std::vector<Example>& examples,
                                             bool cuda) const {
  int64_t states = 0;
  int64_t tokens = 0;
  int64_t rows = 0;
  int64_t labels = 0;
  for (const Example& example : examples) {
    states += tower_->states(example.utterance.samples);
    tokens += tower_->tokens(example.utterance.samples);
    rows += prompt_rows(example) + std::ssize(example.turn.answer) - 1;
    labels += std::ssize(example.turn.answer);
  }
  std::vector<UnitMemory> units;
  for (const nn::Unit& unit : model_.units()) {
    const bool listens = unit.name.starts_with("encoder") || unit.name.starts_with("projector");
    units.push_back(listens ? tower_->memory(unit, states, tokens, cuda)
                            : decoder_.memory(unit, rows, labels));
  }
  return units;
}

}  // namespace shardvox::asr
