#include "workflows/train/step_loader.h"

#include "data/corpus/warnings.h"
#include "engine/base/log.h"
#include "workflows/train/example_maker.h"

namespace shardvox::asr {

LoadedStep StepLoader::load(std::vector<Example> examples) const {
  LoadedStep loaded;
  train::Step& step = loaded.step;
  std::vector<data::Load> loads;
  for (const Example& example : examples) {
    Example perturbed = example;
    perturbed.utterance.samples = samples_at_speed(llm_, example, speed_of(example));
    loads.push_back(llm_.load_of(perturbed));
    step.labels += std::ssize(example.turn.answer);
    step.work += example.utterance.seconds();
    loaded.samples += example.utterance.samples;
  }
  // The sampler mixes a window of batches, so a row group's rows may lie two windows apart.
  const int64_t own_share = (std::ssize(examples) + team_.size() - 1) / team_.size();
  reader_.row_groups->keep_for(2 * config_.data.length_window * own_share);
  for (const auto& round : data::plan_step(loads, team_.size(), config_.data.micro_batch_seconds)) {
    std::vector<Example> own;
    for (const int64_t index : round[team_.member()]) {
      Example& example = examples[index];
      const double planned_seconds = example.utterance.seconds();
      data::fill_or_note(example.utterance, [&] { read_audio(example); });
      if (example.utterance.problem.empty()) {
        augment(example);
        own.push_back(std::move(example));
      } else {
        loaded.failures.push_back({{"place", index * team_.count() + team_.number()},
                                   {"problem", data::Problem::of(example.utterance)},
                                   {"labels", example.turn.answer.size()},
                                   {"seconds", planned_seconds}});
      }
    }
    step.rounds.push_back(
        own.empty() ? nullptr : llm_.collate(own, runtime_.device->torch(), config_.augmentation));
  }
  return loaded;
}

void StepLoader::join_teams(LoadedStep& loaded) const {
  if (team_.count() == 1) return;
  train::Step& step = loaded.step;
  std::vector<int64_t> own{step.labels, loaded.samples};
  if (team_.member() > 0) std::ranges::fill(own, 0);  // a team counts once
  const std::vector<int64_t> sums = runtime_.job.sum(own);
  step.labels = sums[0];
  step.work = static_cast<double>(sums[1]) / data::kSampleRate;
  step.rounds.resize(runtime_.job.max(std::ssize(step.rounds)));
}

std::vector<float> StepLoader::read_samples(data::Utterance& utterance) const {
  std::vector<float> samples = reader_.read(utterance.audio);
  if (!config_.data.read.index.manifest.trust_manifest) data::check_level(utterance, samples);
  return samples;
}

void StepLoader::read_audio(Example& example) const {
  if (example.is_made_up) {
    example.samples.resize(example.utterance.samples);
  } else if (example.clips.empty()) {
    read_utterance(example);
  } else {
    read_clips(example);
  }
}

void StepLoader::augment(Example& example) const {
  if (!example.random_key) return;
  try {
    if (example.is_made_up) {
      example.samples = acoustics_.without_speech(example.utterance.samples, *example.random_key);
    } else {
      acoustics_.apply(example.samples, *example.random_key);
    }
  } catch (const InputError& error) {
    // The fault is a recording's of noise or of a room, so the utterance is never skipped for it.
    if (config_.data.read.max_bad_share == 0) throw;
    log::warn("an example goes without that augmentation: {}", error.what());
  }
}

void StepLoader::read_utterance(Example& example) const {
  example.samples = read_samples(example.utterance);
  // The index may have had only an estimate.
  example.utterance.samples = std::ssize(example.samples);
  llm_.check(example);
  const double speed = speed_of(example);
  if (samples_at_speed(llm_, example, speed) == example.utterance.samples) return;
  example.samples = data::change_speed(example.samples, speed);
  example.utterance.samples = std::ssize(example.samples);
}

void StepLoader::read_clips(Example& example) const {
  std::vector<float> window(llm_.encoder().max_samples());
  int64_t length = 0;
  for (const Clip& clip : example.clips) {
    example.utterance = clip.utterance;  // so that a failure names the clip
    const std::vector<float> samples = read_samples(example.utterance);
    // They are added, since one that is longer than its manifest said runs into the next.
    const int64_t count = std::min(std::ssize(samples), std::ssize(window) - clip.offset);
    for (int64_t i = 0; i < count; ++i) window[clip.offset + i] += samples[i];
    length = std::max(length, clip.offset + count);
  }
  window.resize(length);
  example.samples = std::move(window);
  example.utterance.samples = length;
}

}  // namespace shardvox::asr
