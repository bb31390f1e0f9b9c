// The part of SpeechLlm that packs examples into a batch.
#include <ranges>

#include "engine/nn/transfer.h"
#include "kernels/random.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

std::unique_ptr<SpeechBatch> SpeechLlm::collate(std::vector<Example>& examples, at::Device device,
                                                const data::Augmentation& augmentation) const {
  auto batch = std::make_unique<SpeechBatch>();
  for (const Example& example : examples) batch->keys.push_back(example.utterance.key);
  nn::copy_aside(device, [&] {
    batch->audio = pack_audio(examples, device, augmentation);
    batch->text = pack_text(examples, device);
  });
  return batch;
}

Shape SpeechLlm::packed_feature_shape(const std::vector<Example>& examples) const {
  Shape shape = feature_shape(examples.front());
  for (const Example& example : examples | std::views::drop(1))
    shape.front() += feature_shape(example).front();
  return shape;
}

AudioInput SpeechLlm::pack_audio(std::vector<Example>& examples, at::Device device,
                                 const data::Augmentation& augmentation) const {
  AudioInput audio;
  // It is allocated before its parts, or they would leave a hole of its size below it.
  audio.features = at::empty(packed_feature_shape(examples), device);
  nn::Tensors features;
  std::vector<int64_t> windows;
  std::vector<int64_t> block_rows;
  for (Example& example : examples) {
    const auto mask = [&](const at::Tensor& spectrogram) {
      if (!example.random_key) return;
      const std::vector<data::Band> bands =
          augmentation.masks(*example.random_key, spectrogram.size(0), spectrogram.size(1));
      const at::Tensor mean = bands.empty() ? at::Tensor() : spectrogram.mean();
      for (const data::Band& band : bands)
        spectrogram.narrow(band.dimension, band.first, band.count).fill_(mean);
    };
    const EncodedSizes encoded = encoded_sizes(example);
    const int64_t samples = encoded_samples(example);
    if (device.is_meta()) {
      features.push_back(at::empty(encoded.features, device));
    } else {
      example.samples.resize(samples);
      features.push_back(
          encoder().features(std::move(example.samples), encoded.held_samples, device, mask));
    }
    audio.samples.push_back(samples);
    audio.frames.push_back(features.back().size(0));
    audio.states.push_back(encoded.states);
    std::ranges::copy(encoded.windows, std::back_inserter(windows));
    if (const auto rows = projector().block_rows(samples)) block_rows.push_back(*rows);
  }
  at::cat_out(audio.features, features);
  audio.packing = {windows, device};
  audio.row_keys = row_keys(examples, audio.states, device);
  if (!block_rows.empty()) {
    audio.block_packing = {block_rows, device};
    audio.block_row_keys = row_keys(examples, block_rows, device);
  }
  return audio;
}

TextInput SpeechLlm::pack_text(const std::vector<Example>& examples, at::Device device) const {
  std::vector<int64_t> lengths;
  std::vector<int64_t> positions;
  std::vector<int64_t> spliced_rows;
  std::vector<int64_t> scored_rows;
  std::vector<int64_t> targets;
  std::vector<std::pair<int64_t, int64_t>> tokens;  // ids with their rows
  const auto add_tokens = [&](std::span<const int64_t> ids, int64_t first_row) {
    for (int64_t i = 0; i < std::ssize(ids); ++i) tokens.emplace_back(ids[i], first_row + i);
  };
  for (const Example& example : examples) {
    const auto& [before, after, answer, timed, first_label] = example.turn;
    const int64_t audio_tokens = audio_rows(example.utterance.samples);
    const int64_t first = std::ssize(positions);
    const int64_t first_audio = first + std::ssize(before);
    const int64_t first_after = first_audio + audio_tokens;
    const int64_t first_answer = first_after + std::ssize(after);
    // Each row predicts the next token, so the stop token is a target but never an input.
    const int64_t answer_inputs = std::max<int64_t>(0, std::ssize(answer) - 1);
    const int64_t end = first_answer + answer_inputs;

    add_tokens(before, first);
    add_tokens(after, first_after);
    add_tokens(std::span(answer).first(answer_inputs), first_answer);
    for (int64_t row = first_audio; row < first_after; ++row) spliced_rows.push_back(row);
    for (int64_t row = first_answer - 1; row < end; ++row) scored_rows.push_back(row);
    for (int64_t row = first; row < end; ++row) positions.push_back(row - first);
    targets.insert(targets.end(), answer.begin(), answer.end());
    if (first_label) targets[targets.size() - answer.size()] = *first_label;
    lengths.push_back(end - first);
  }
  TextInput text;
  text.packing = {lengths, device};
  text.tokens = {std::move(tokens), device};
  text.audio_rows = nn::upload(at::tensor(spliced_rows), device);
  text.scored_rows = nn::upload(at::tensor(scored_rows), device);
  if (!targets.empty()) text.targets = nn::upload(at::tensor(targets), device);
  text.row_keys = row_keys(examples, lengths, device);
  decoder().set_positions(text, positions, device);
  return text;
}

at::Tensor SpeechLlm::row_keys(const std::vector<Example>& examples,
                               const std::vector<int64_t>& lengths, at::Device device) const {
  if (std::ranges::none_of(adapters_, [](const auto& entry) { return entry.second.dropout > 0; }))
    return {};
  std::vector<int64_t> keys;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const std::optional<std::uint64_t>& random_key = examples[i].random_key;
    if (!random_key) return {};
    for (int64_t row = 0; row < lengths[i]; ++row)
      keys.push_back(static_cast<int64_t>(kernels::combine(*random_key, row)));
  }
  return nn::upload(at::tensor(keys), device);
}

}  // namespace shardvox::asr
