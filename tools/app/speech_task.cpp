#include "tools/app/speech_task.h"

#include "engine/base/hash.h"
#include "kernels/random.h"
#include "models/llm_asr/saved_model.h"
#include "tools/app/corpus.h"

namespace shardvox::app {

SpeechTask::SpeechTask(const RunConfig& config, asr::SpeechLlm& llm, comm::Runtime& runtime)
    : config_(config),
      llm_(llm),
      runtime_(runtime),
      train_(
          read_corpus("data.train", config.data.train, config.data.audio_root, llm, runtime.job)) {
  for (const auto& [name, manifest] : config.data.valid.sets) {
    valid_.emplace_back(name, read_corpus(fmt::format("data.valid ({})", name), {manifest},
                                          config.data.audio_root, llm, runtime.job));
  }
  if (config.decode_validation && valid_.empty())
    throw InputError("valid.decode needs validation; set data.valid");
}

Json SpeechTask::description() const {
  return asr::Description::of(llm_).to_json();
}

std::map<std::string, std::string> SpeechTask::identity() const {
  const asr::DataConfig& data = config_.data;
  std::map<std::string, std::string> identity{
      {"the training data (data.train)", asr::fingerprint(train_)},
      {"the order of batches (seed, data.batch_size, batch_seconds, shuffle or length_window)",
       dump_json(
           {config_.seed, data.batch_size, data.batch_seconds, data.shuffle, data.length_window})}};
  const Json described = description();
  for (const auto& item : described.at("settings").items()) {
    // A base may move; the checksum of its weights says whether it is the same.
    if (item.key() != "model.encoder" && item.key() != "model.decoder")
      identity[item.key()] = dump_json(item.value());
  }
  for (const auto& [scope, spec] : llm_.adapters())
    identity["lora.alpha in the " + scope] = dump_json(spec.alpha);
  return identity;
}

int64_t SpeechTask::steps_left(train::Position position, int64_t epochs) const {
  int64_t steps = 0;
  int64_t batches = 0;
  for (; position.epoch < epochs; position = {position.epoch + 1, 0}) {
    // Only batches cut by seconds vary in number.
    if (batches == 0 || config_.data.batch_seconds > 0) batches = std::ssize(epoch(position.epoch));
    steps += std::max<int64_t>(0, batches - position.batch);
    runtime_.job.activity().tick();
  }
  return steps;
}

void SpeechTask::seek(train::Position position, int64_t steps) {
  steps_ = std::make_unique<Steps>(
      config_.data.workers,
      [this, position, steps, batches = std::vector<asr::Indices>()]() mutable -> Steps::Job {
        if (steps-- <= 0) return {};
        if (batches.empty() || position.batch == 0) batches = epoch(position.epoch);
        if (position.batch >= std::ssize(batches)) {  // the data shrank under a resumed run
          position = {position.epoch + 1, 0};
          batches = epoch(position.epoch);
        }
        const asr::Indices& batch = batches[position.batch];
        const std::uint64_t noise = kernels::combine(
            kernels::combine(hash("dropout", config_.seed), position.epoch), position.batch);
        if (++position.batch == std::ssize(batches)) position = {position.epoch + 1, 0};
        return [this, batch, noise, next = position] {
          train::Step step = prepare(train_, batch, noise);
          step.next = next;
          return step;
        };
      });
}

train::Step SpeechTask::prepare(const asr::Corpus& corpus, const asr::Indices& batch,
                                std::optional<std::uint64_t> noise) const {
  train::Step step;
  std::vector<asr::Example> examples;
  std::vector<asr::Load> loads;
  for (const int64_t index : batch) {
    const asr::Utterance& utterance = corpus[index];
    asr::Example& example =
        examples.emplace_back(asr::Example{&utterance, llm_.prompt().answer(utterance.text)});
    if (noise) example.noise = kernels::combine(*noise, loads.size());
    loads.push_back(llm_.load_of(example));
    step.labels += std::ssize(example.answer);
    step.audio_seconds += utterance.seconds();
  }
  const comm::Job& job = runtime_.job;
  for (const auto& round : asr::plan_step(loads, job.size(), config_.data.micro_batch_seconds)) {
    std::vector<asr::Example> own;
    for (const int64_t place : round[job.rank()]) own.push_back(examples[place]);
    step.rounds.push_back(own.empty() ? nullptr : llm_.collate(own, runtime_.device->torch()));
  }
  return step;
}

std::vector<checkpoint::Score> SpeechTask::validation_sets() const {
  std::vector<checkpoint::Score> sets;
  for (const auto& [name, corpus] : valid_) {
    sets.push_back({name, std::ssize(corpus), {{"loss", 0}, {"accuracy", 0}}});
    if (config_.decode_validation) sets.back().values.insert({{"wer", 0}, {"cer", 0}});
  }
  return sets;
}

std::vector<checkpoint::Score> SpeechTask::validate(zero::Engine& engine) {
  std::vector<checkpoint::Score> scores;
  scores.reserve(valid_.size());
  for (const auto& [name, corpus] : valid_) scores.push_back(score(name, corpus, engine));
  return scores;
}

checkpoint::Score SpeechTask::score(const std::string& name, const asr::Corpus& corpus,
                                    zero::Engine& engine) {
  asr::DataConfig in_order = config_.data;
  in_order.shuffle = false;
  const std::vector<asr::Indices> batches = asr::sample_epoch(corpus, in_order, 0, 0);
  Steps steps(config_.data.workers, [&, batch = batches.begin()]() mutable -> Steps::Job {
    if (batch == batches.end()) return {};
    return [&, own = batch++] { return prepare(corpus, *own, std::nullopt); };
  });
  double loss = 0;
  double predicted = 0;
  double labels = 0;
  while (!steps.done()) {
    runtime_.job.activity().set("loading the validation set " + name);
    const train::Step step = steps.take();
    const zero::Totals totals = engine.evaluate(step.rounds);
    loss += totals.loss;
    predicted += totals.predicted;
    labels += static_cast<double>(step.labels);
  }
  checkpoint::Score result{name,
                           std::ssize(corpus),
                           {{"loss", loss / labels}, {"accuracy", predicted / labels}},
                           asr::fingerprint(corpus)};
  if (config_.decode_validation) {
    const asr::ErrorCounts counts =
        count_errors(corpus, transcribe(corpus, llm_, config_.decode, engine, runtime_));
    result.values.insert({{"wer", counts.wer()}, {"cer", counts.cer()}});
  }
  return result;
}

void SpeechTask::write_model(const fs::path& folder, const Weights& weights) const {
  asr::write_model(folder, asr::Description::of(llm_), weights,
                   [this] { runtime_.job.activity().tick(); });
}

}  // namespace shardvox::app
