#include "models/llm_asr/speech_llm.h"

#include "engine/base/hash.h"
#include "engine/base/log.h"
#include "engine/nn/linear.h"
#include "hub/tokenizer_files.h"
#include "lora/adapter.h"
#include "lora/merge.h"
#include "models/llm_asr/families/registry.h"

namespace shardvox::asr {

SpeechLlm::SpeechLlm(const Architecture& architecture, std::uint64_t seed, int64_t slice_elements)
    : architecture_(architecture),
      family_(open_family(architecture)),
      model_(seed),
      tokenizer_(hub::read_tokenizer(text_base().tokenizer_files(), text_base().text_folder)) {
  if (const Location lender = text_base().tokenizer_files().pinned();
      lender != text_base().files.pinned())
    log::info("{} has no tokenizer, so that of {} is used", text_base().files.pinned().text,
              lender.text);
  use_prompt(architecture);
  if (tokenizer_.size() > decoder().vocabulary()) {
    throw InputError(
        "{}: its tokenizer has {} tokens, more than vocab_size = {}; use the model's own "
        "tokenizer.json",
        text_base().key, tokenizer_.size(), decoder().vocabulary());
  }
  if (architecture.untie_head == true) family_.decoder->untie();
  family_.encoder->add_units(model_);
  family_.projector->add_units(model_);
  first_decoder_unit_ = model_.units().size();
  family_.decoder->add_units(model_, slice_elements);
  // In these networks, no op but its own Linear adds to a weight's gradient.
  for (const auto& linear : model_.linears()) {
    for (nn::Parameter* weight : linear->weights()) weight->writes_whole_gradient = true;
  }
  for (const Base& base : family_.bases) {
    load_base(base);
    architecture_.*base.setting = base.files.pinned();
  }
  // A base LLM may have a chat's tokens and never have learnt them, so it could not write that one.
  const std::string own_stop = tokenizer_.token(decoder().eos().value_or(-1));
  if (architecture.stop_token.empty() && !own_stop.empty() &&
      own_stop != architecture_.stop_token && is_untrained(stop_token())) {
    log::info("the decoder was never trained on {}, so transcripts end in its own {}",
              architecture_.stop_token, own_stop);
    try_to_ask("model.stop_token", own_stop);
  }
}

void SpeechLlm::use_prompt(Architecture architecture) {
  architecture.family_options.refuse_all_but(family_.name);
  ResolvedPrompt resolved = family_.prompt(tokenizer_, architecture);
  if (architecture.no_speech == false && !resolved.prompt->rules().can_forbid_empty_text())
    throw InputError("{} cannot be kept from answering with no text; leave out model.no_speech",
                     family_.name);
  Settings settings;
  architecture.describe(settings);
  settings.read_table({resolved.settings, "the model's prompt", {}});
  architecture_ = architecture;
  prompt_ = std::move(resolved);
}

bool SpeechLlm::try_to_ask(const std::string& key, const Json& value) {
  Architecture asked = architecture_;
  Settings settings;
  asked.describe(settings);
  try {
    settings.read_table({{{key, value}}, "the request", {}});
    use_prompt(asked);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// The rows of tokens that never occurred in training have all been pushed the same way, or to
/// zero.
bool SpeechLlm::is_untrained(int64_t token) const {
  constexpr int64_t kNeighbours = 8;
  constexpr double kCosineOfAlikeRows = 0.99;
  constexpr double kShareOfAUsualNorm = 1e-3;
  const Weights weights = weights_of(text_base());
  const auto head = weights.find(decoder().tables().head_name());
  if (token < 0 || head == weights.end() || architecture_.shapes_only) return false;
  const auto row = [&](int64_t id) { return at::tensor(slice_rows(head->second, id, 1).load()); };
  const at::Tensor own = row(token);
  if ((own.norm() < kShareOfAUsualNorm * row(decoder().eos().value()).norm()).item<bool>())
    return true;
  const int64_t end = std::min(decoder().vocabulary(), token + kNeighbours + 1);
  for (int64_t other = std::max<int64_t>(0, token - kNeighbours); other < end; ++other) {
    if (other != token &&
        at::cosine_similarity(own, row(other), 0).item<double>() > kCosineOfAlikeRows)
      return true;
  }
  return false;
}

bool SpeechLlm::base_has_own_head() const {
  const Base& base = text_base();
  return decoder().tables().has_own_head(base.layout.naming.to_own(base.stored));
}

Weights SpeechLlm::weights_of(const Base& base) const {
  Weights weights = decoder().tidy(base.layout.naming.to_own(base.stored));
  decoder().tables().add_untied_head(weights);
  return weights;
}

void SpeechLlm::load_base(const Base& base) {
  const Weights weights = weights_of(base);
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
        to_hex(hash(read_file(base.files.find(base.config_file).value())));
  }
  const Base& text = text_base();
  if (const auto file = text.files.find(text.text_folder + "tokenizer.json"))
    sums["the checksum of tokenizer.json"] = to_hex(hash(read_file(*file)));
  return sums;
}

lora::Targets SpeechLlm::adapter_targets() const {
  return {family_.adapter_scopes, lora::adaptable(model_)};
}

void SpeechLlm::add_adapters(lora::Specs specs) {
  adapters_ = std::move(specs);
  lora::inject(model_, adapters_);
}

void SpeechLlm::merge_adapters() {
  Weights weights;
  for (const nn::Parameter& parameter : model_.parameters())
    weights[parameter.name] = parameter.source;
  lora::merge(adapters_, weights);
  adapters_.clear();
  for (nn::Parameter& parameter : model_.parameters()) {
    if (weights.contains(parameter.name)) parameter.source = weights.at(parameter.name);
  }
  for (const auto& linear : model_.linears()) linear->set_adapter(nullptr);
}

int64_t SpeechLlm::prompt_rows(const Example& example) const {
  return std::ssize(example.turn.before) + audio_rows(example.utterance.samples) +
         std::ssize(example.turn.after);
}

void SpeechLlm::check(const Example& example) const {
  const data::Utterance& utterance = example.utterance;
  if (utterance.samples > encoder().max_samples())
    throw InputError("{} lasts {:.2f} s, and the encoder takes at most {} s; split the recording",
                     utterance.audio.path, utterance.seconds(),
                     encoder().max_samples() / data::kSampleRate);
  if (projector().tokens(utterance.samples) == 0)
    throw InputError("{} lasts {:.3f} s, too short for one token of audio", utterance.audio.path,
                     utterance.seconds());
  if (prompt_rows(example) + std::max<int64_t>(1, std::ssize(example.turn.answer)) >
      decoder().context())
    throw InputError(
        "the prompt, audio and transcript of {} exceed the decoder's context of {} tokens; split "
        "the recording",
        utterance.key, decoder().context());
}

bool SpeechLlm::fits(const Example& example) const {
  try {
    check(example);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

data::Limits SpeechLlm::limits() const {
  // Assuming at most two tokens a byte spares most transcripts the tokenizer here.
  const auto surely_fits = [this](int64_t samples, int64_t text_bytes) {
    return !prompt().needs_language() && samples <= encoder().max_samples() &&
           projector().tokens(samples) > 0 &&
           audio_rows(samples) + prompt().most_tokens() + 2 * text_bytes <= decoder().context();
  };
  return {
      .surely_fits = surely_fits,
      .check =
          [this](const data::Utterance& utterance) {
            check({utterance, prompt().for_training(utterance)});
          },
      .takes_language =
          [this](const data::Language& language) { return prompt().languages().takes(language); }};
}

data::Load SpeechLlm::load_of(const Example& example) const {
  const EncodedSizes encoded = encoded_sizes(example);
  const int64_t samples = encoded_samples(example);
  const int64_t labels = std::ssize(example.turn.answer);
  // The decoder always runs backward as well, and the encoder seldom does.
  constexpr double kBothPassesOverForward = 2.5;
  const double encoder_cost = encoded.cost + projector().cost(samples);
  const double decoder_cost = decoder().cost(prompt_rows(example) + labels, labels, encoded.states);
  return {encoder_cost + kBothPassesOverForward * decoder_cost,
          static_cast<double>(encoded.held_samples) / data::kSampleRate};
}

}  // namespace shardvox::asr
