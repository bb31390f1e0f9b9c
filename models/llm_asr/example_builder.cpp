#include "models/llm_asr/example_builder.h"

#include "kernels/random.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

std::vector<Example> LazyExamples::all() const {
  std::vector<Example> examples;
  examples.reserve(count);
  for (int64_t index = 0; index < count; ++index) examples.push_back(at(index));
  return examples;
}

LazyExamples as_served(const SpeechLlm& llm, const data::Corpus& corpus,
                       std::span<const data::Item> batch, std::optional<std::uint64_t> key) {
  return {std::ssize(batch), [&llm, &corpus, batch, key](int64_t index) {
            Example example{corpus.at(batch[index])};
            example.turn = llm.prompt().for_training(example.utterance);
            if (key) example.random_key = kernels::combine(*key, index);
            return example;
          }};
}

std::vector<Example> plain_examples(const SpeechLlm& llm, const data::Corpus& corpus,
                                    std::span<const data::Item> batch) {
  return as_served(llm, corpus, batch, std::nullopt).all();
}

LazyExamples ExampleBuilder::for_step(std::span<const data::Item> batch, std::uint64_t key,
                                      int64_t /*steps_left*/) const {
  return as_served(llm_, corpus_, batch, key);
}

std::vector<std::vector<Example>> ExampleBuilder::heaviest_forms(
    std::span<const data::Item> batch) const {
  return {as_served(llm_, corpus_, batch, kAnyKey).all()};
}

int64_t ExampleBuilder::most_samples(std::span<const data::Item> batch) const {
  int64_t samples = 0;
  for (const data::Item item : batch) samples += llm_.encoder().held_samples(item.samples);
  return samples;
}

Turn ExampleBuilder::turn_like(const Turn& /*original*/, const data::Utterance& utterance) const {
  return llm_.prompt().for_training(utterance);
}

}  // namespace shardvox::asr
