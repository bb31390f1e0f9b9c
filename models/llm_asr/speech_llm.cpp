#include "models/llm_asr/speech_llm.h"

#include "engine/base/hash.h"
#include "engine/nn/transfer.h"
#include "kernels/random.h"
#include "lora/adapter.h"
#include "models/llm_asr/projectors/stack.h"

namespace shardvox::asr {
namespace {

/// One key for each row of each example, which no batch-mate affects.
at::Tensor row_keys(const std::vector<Example>& examples, const nn::Packing& packing,
                    at::Device device) {
  std::vector<int64_t> keys;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const std::optional<std::uint64_t>& noise = examples[i].noise;
    if (!noise) return {};
    for (int64_t row = 0; row < packing.lengths[i]; ++row)
      keys.push_back(static_cast<int64_t>(kernels::combine(*noise, row)));
  }
  return nn::upload(at::tensor(keys), device);
}

}  // namespace

SpeechLlm::SpeechLlm(const Architecture& architecture, std::uint64_t seed, int64_t slice_elements,
                     Activity& activity)
    : architecture_(architecture),
      encoder_files_("model.encoder", architecture.encoder, activity),
      decoder_files_("model.decoder", architecture.decoder, activity),
      model_(seed),
      encoder_(model_, encoder_files_.json("config.json"),
               architecture.window == Architecture::Window::padded),
      decoder_(add_projector_and_decoder(slice_elements)),
      tokenizer_(decoder_files_.json("tokenizer.json")),
      prompt_(tokenizer_, architecture.prompt, stop_token()) {
  architecture_.encoder = encoder_files_.pinned();
  architecture_.decoder = decoder_files_.pinned();
  architecture_.stop_token = stop_token();
  if (tokenizer_.size() > decoder_.config().vocabulary) {
    throw InputError(
        "model.decoder: its tokenizer has {} tokens, more than vocab_size = {}; use the model's "
        "own tokenizer.json",
        tokenizer_.size(), decoder_.config().vocabulary);
  }
  if (const auto front_end = encoder_files_.find("preprocessor_config.json"))
    encoder_.check_front_end(JsonObject::read(*front_end));
  load_base("model.encoder", encoder_files_, WhisperEncoder::rename(encoder_files_.weights()));
  load_base("model.decoder", decoder_files_, decoder_.rename(decoder_files_.weights()));
}

Decoder SpeechLlm::add_projector_and_decoder(int64_t slice_elements) {
  DecoderConfig config(decoder_files_.json("config.json"));
  add_stack_projector(model_, encoder_.width(), architecture_.stack, architecture_.projector_hidden,
                      config.width);
  return {model_, std::move(config), slice_elements};
}

std::string SpeechLlm::stop_token() const {
  if (!architecture_.stop_token.empty()) return architecture_.stop_token;
  std::string token = tokenizer_.token(decoder_.config().eos.value_or(-1));
  if (token.empty())
    throw InputError("the decoder's config.json has no usable eos_token_id; set model.stop_token");
  return token;
}

void SpeechLlm::load_base(const std::string& key, const Repository& files, const Weights& weights) {
  if (weights.empty()) absent_files_.push_back(files.pinned().text + "/model.safetensors");
  const std::vector<std::string> unused = model_.load(weights, nn::Parameter::Origin::base);
  if (unused.empty()) {
    bases_[key] = sample_checksum(weights);
    return;
  }
  throw InputError(
      "{}: {} has tensors that its config.json does not describe, or of a kind that is not "
      "supported: {}",
      key, weights.at(unused.front()).origin, list_some(unused, 4));
}

std::map<std::string, std::string> SpeechLlm::file_checksums() const {
  std::map<std::string, std::string> sums;
  for (const auto& [key, sum] : bases_) sums["the checksum of the weights of " + key] = sum;
  for (const auto& [key, files] :
       {std::pair{"model.encoder", &encoder_files_}, {"model.decoder", &decoder_files_}})
    sums[fmt::format("the checksum of config.json of {}", key)] =
        to_hex(hash(files->json("config.json").json().dump()));
  if (const auto file = decoder_files_.find("tokenizer.json"))
    sums["the checksum of tokenizer.json"] = to_hex(hash_file(*file, [] {}));
  return sums;
}

lora::Targets SpeechLlm::adapter_targets() const {
  return {{"decoder", "encoder"}, lora::adaptable(model_)};
}

void SpeechLlm::add_adapters(lora::Specs specs) {
  adapters_ = std::move(specs);
  lora::inject(model_, adapters_);
}

int64_t SpeechLlm::prompt_rows(const Utterance& utterance) const {
  return prompt_.size() +
         stacked_rows(WhisperEncoder::states(utterance.samples), architecture_.stack);
}

void SpeechLlm::check(const Utterance& utterance) const {
  if (utterance.samples > encoder_.max_samples()) {
    utterance.refuse(
        fmt::format("{} lasts {:.2f} s, and the encoder takes at most {} s; split the recording",
                    utterance.audio, utterance.seconds(), encoder_.max_samples() / kSampleRate));
  }
  // A token is seldom less than a byte, which spares most transcripts the tokenizer here.
  const int64_t room = decoder_.config().context - prompt_rows(utterance);
  if (3 * std::ssize(utterance.text) + 4 > room &&
      std::ssize(prompt_.answer(utterance.text)) > room) {
    utterance.refuse(
        fmt::format("the prompt, audio and transcript of {} exceed the decoder's context of {} "
                    "tokens; split the recording",
                    utterance.key, decoder_.config().context));
  }
}

Load SpeechLlm::load_of(const Example& example) const {
  const int64_t samples = example.utterance->samples;
  const int64_t labels = std::ssize(example.answer);
  // The decoder always runs backward as well, and the encoder seldom does.
  return {encoder_.cost(samples) +
              2.5 * decoder_.cost(prompt_rows(*example.utterance) + labels, labels),
          static_cast<double>(encoder_.held_samples(samples)) / kSampleRate};
}

std::vector<UnitMemory> SpeechLlm::memory_of(const std::vector<Example>& examples) const {
  int64_t states = 0;
  int64_t rows = 0;
  int64_t labels = 0;
  for (const Example& example : examples) {
    states += WhisperEncoder::states(encoder_.held_samples(example.utterance->samples));
    rows += prompt_rows(*example.utterance) + std::ssize(example.answer) - 1;
    labels += std::ssize(example.answer);
  }
  const int64_t encoded = states * encoder_.width();
  const int64_t hidden = rows * architecture_.projector_hidden;
  std::vector<UnitMemory> units;
  for (const nn::Unit& unit : model_.units()) {
    if (unit.name == "projector") {
      units.push_back({encoded, encoded + hidden, encoded + hidden});
    } else {
      units.push_back(unit.name.starts_with("encoder") ? encoder_.memory(unit, states)
                                                       : decoder_.memory(unit, rows, labels));
    }
  }
  return units;
}

int64_t SpeechLlm::input_bytes(const Example& example) const {
  return 4 * encoder_.bins() * LogMel::frames(encoder_.held_samples(example.utterance->samples));
}

std::unique_ptr<SpeechBatch> SpeechLlm::collate(const std::vector<Example>& examples,
                                                at::Device device) const {
  std::unique_ptr<SpeechBatch> batch;
  nn::copy_aside(device, [&] { batch = pack(examples, device); });
  return batch;
}

std::unique_ptr<SpeechBatch> SpeechLlm::pack(const std::vector<Example>& examples,
                                             at::Device device) const {
  auto batch = std::make_unique<SpeechBatch>();
  AudioInput& audio = batch->audio;
  nn::Tensors features;
  std::vector<int64_t> states;
  std::vector<int64_t> lengths;
  std::vector<int64_t> positions;
  std::vector<int64_t> audio_rows;
  std::vector<int64_t> scored_rows;
  std::vector<int64_t> targets;
  std::vector<std::pair<int64_t, int64_t>> tokens;
  for (const auto& [utterance, answer, noise] : examples) {
    batch->keys.push_back(utterance->key);
    audio.frames.push_back(
        features.emplace_back(encoder_.features(utterance->read(), device)).size(0));
    states.push_back(WhisperEncoder::states(encoder_.held_samples(utterance->samples)));
    audio.kept.push_back(WhisperEncoder::states(utterance->samples));

    const int64_t first = std::ssize(positions);
    int64_t row = first;
    for (const int64_t id : prompt_.before()) tokens.emplace_back(id, row++);
    for (int64_t i = stacked_rows(audio.kept.back(), architecture_.stack); i > 0; --i)
      audio_rows.push_back(row++);
    for (const int64_t id : prompt_.after()) tokens.emplace_back(id, row++);
    // Each row predicts the next token, so the stop token is a target but never an input.
    scored_rows.push_back(row - 1);
    for (std::size_t i = 0; i + 1 < answer.size(); ++i) {
      scored_rows.push_back(row);
      tokens.emplace_back(answer[i], row++);
    }
    targets.insert(targets.end(), answer.begin(), answer.end());
    lengths.push_back(row - first);
    for (int64_t position = 0; position < row - first; ++position) positions.push_back(position);
  }
  audio.features = at::cat(features);
  audio.packing = {states, device};

  TextInput& text = batch->text;
  text.packing = {lengths, device};
  text.tokens = {std::move(tokens), device};
  text.audio_rows = nn::upload(at::tensor(audio_rows), device);
  text.scored_rows = nn::upload(at::tensor(scored_rows), device);
  text.targets = nn::upload(at::tensor(targets), device);
  decoder_.set_positions(text, positions, device);
  if (std::ranges::any_of(adapters_, [](const auto& entry) { return entry.second.dropout > 0; })) {
    audio.row_keys = row_keys(examples, audio.packing, device);
    text.row_keys = row_keys(examples, text.packing, device);
  }
  return batch;
}

}  // namespace shardvox::asr
