#include "workflows/train/example_maker.h"

#include "data/augment/random.h"
#include "kernels/random.h"

namespace shardvox::asr {

ExampleMaker::ExampleMaker(const RunConfig& config, const SpeechLlm& llm,
                           const data::Corpus& corpus)
    : config_(config.augmentation),
      llm_(llm),
      builder_(llm.family().example_builder(llm, corpus, config.family_options)) {
  if (config_.hotword_share == 0) return;
  if (!llm.prompt().has_place_for("hotwords"))
    throw InputError(
        "augment.hotword_share would have no effect; put {{hotwords}} in model.prompt");
  rare_words_.emplace(corpus);
  if (rare_words_->empty())
    throw InputError(
        "augment.hotword_share needs rare words, and the transcripts of data.train have none; "
        "leave it out");
}

double ExampleMaker::expected_no_speech(int64_t spoken) const {
  const double share = config_.no_speech_share;
  return static_cast<double>(spoken) * share / (1 - share);
}

Example ExampleMaker::without_speech(const Example& original, std::uint64_t key) const {
  data::Utterance utterance = original.utterance;
  utterance.key = "no speech as long as " + utterance.key;
  utterance.text.clear();
  return {.utterance = utterance,
          .turn = builder_->turn_like(original.turn, utterance),
          .random_key = key,
          .padding = original.padding,
          .is_made_up = true};
}

bool ExampleMaker::takes_hotwords(const Example& example) const {
  return rare_words_ && example.clips.empty() && example.utterance.hotwords.empty();
}

void ExampleMaker::replace_if_it_fits(Example& example, const data::Utterance& utterance) const {
  Example changed = example;
  changed.utterance = utterance;
  changed.turn = builder_->turn_like(example.turn, utterance);
  if (llm_.fits(changed)) example = std::move(changed);
}

std::vector<Example> ExampleMaker::for_step(std::span<const data::Item> batch, std::uint64_t key,
                                            int64_t steps_left, const data::Team& team) const {
  const LazyExamples spoken = builder_->for_step(batch, key, steps_left);
  const int64_t added = data::round_at_random("no speech", key, expected_no_speech(spoken.count));
  std::vector<Example> examples;
  for (const int64_t index : team.indices(spoken.count + added)) {
    if (index < spoken.count) {
      examples.push_back(spoken.at(index));
    } else {
      const std::uint64_t own_key = kernels::combine(key, index);
      const Example original = spoken.at(data::below("original", own_key, spoken.count));
      examples.push_back(without_speech(original, own_key));
    }
  }
  for (Example& example : examples) {
    const std::uint64_t own_key = *example.random_key;
    if (!takes_hotwords(example) || !data::happens("hotwords", own_key, config_.hotword_share))
      continue;
    data::Utterance listed = example.utterance;
    rare_words_->give_list(listed, config_, own_key);
    replace_if_it_fits(example, listed);
  }
  return examples;
}

std::vector<std::vector<Example>> ExampleMaker::heaviest_forms(
    std::span<const data::Item> batch) const {
  std::vector<std::vector<Example>> forms = builder_->heaviest_forms(batch);
  for (std::vector<Example>& examples : forms) {
    const Example longest = std::ranges::max(
        examples, {}, [&](const Example& example) { return llm_.load_of(example).seconds; });
    const auto added =
        static_cast<std::size_t>(std::ceil(expected_no_speech(std::ssize(examples))));
    if (added > 0) examples.insert(examples.end(), added, without_speech(longest, /*key=*/0));
    for (Example& example : examples) {
      if (takes_hotwords(example)) {
        data::Utterance listed = example.utterance;
        rare_words_->give_longest_list(listed, config_);
        replace_if_it_fits(example, listed);
      }
      int64_t most = 0;
      for (const double speed : config_.speeds)
        most = std::max(most, samples_at_speed(llm_, example, speed));
      example.utterance.samples = std::max(example.utterance.samples, most);
    }
  }
  return forms;
}

int64_t samples_at_speed(const SpeechLlm& llm, const Example& example, double speed) {
  const int64_t own = example.utterance.samples;
  if (speed == 1 || !example.clips.empty() || example.is_made_up) return own;
  const Example changed{.utterance = {.samples = data::samples_at_speed(own, speed)},
                        .turn = example.turn};
  return llm.fits(changed) ? changed.utterance.samples : own;
}

}  // namespace shardvox::asr
