#include "workflows/train/speech_task.h"

#include "data/manifests/flat_record.h"
#include "data/text/languages.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/unicode.h"
#include "kernels/random.h"
#include "lora/average.h"
#include "models/llm_asr/serving.h"
#include "models/llm_asr/weights/init_files.h"
#include "workflows/evaluate/scores.h"
#include "workflows/train/adapter_start.h"
#include "workflows/train/invariants.h"

namespace shardvox::asr {
namespace {

constexpr const char* kSkippedFile = "skipped.jsonl";

std::string fingerprint_of(DecodeConfig config) {
  config.batch_size = 1;  // stored scores have this fingerprint, whatever their batch was
  return to_hex(hash(dump_json(shardvox::write_setting(config))));
}

/// The codes of the languages that were spoken, for the card. A borrowed tag yields to the code
/// that a manifest gives.
std::set<std::string> spoken_languages(const data::Corpus& corpus,
                                       const LanguageResolver& resolver) {
  static const Regex code("^[a-z]{2,3}$");
  std::set<std::string> codes;
  for (const data::Language& language : corpus.totals().languages) {
    const data::KnownLanguage* known = data::find_language(language.name());
    if (known == nullptr && code.occurs_in(language.name())) {
      codes.insert(language.name());
      continue;
    }
    if (known == nullptr) known = data::find_language(resolver.fallback());
    if (known != nullptr) codes.emplace(known->code);
  }
  return codes;
}

/// If every utterance is told one language, the model is served so too.
std::optional<std::string> only_language(const data::Corpus& corpus,
                                         const LanguageResolver& resolver) {
  std::set<std::string> told;
  for (const data::Language& language : corpus.totals().languages) {
    if (resolver.takes(language)) told.insert(resolver.of(language));
  }
  const bool can_be_a_setting =
      told.size() == 1 && resolver.has_own({.from_column = *told.begin()});
  return can_be_a_setting ? std::optional(*told.begin()) : std::nullopt;
}

checkpoint::Score score_of(const DataSet& set, const DecodeConfig& decode, double loss,
                           double accuracy) {
  return {.set = set.name,
          .examples = set.corpus.size(),
          .values = {{"loss", loss}, {"accuracy", accuracy}},
          .data = set.corpus.fingerprint(),
          .maximised = {"accuracy"},
          .method = fingerprint_of(decode)};
}

}  // namespace

SpeechTask::SpeechTask(const RunConfig& config, OpenRun& run, comm::Runtime& runtime)
    : config_(config),
      llm_(*run.llm),
      runtime_(runtime),
      loader_(config, llm_, runtime),
      data_(run.data),
      examples_(run.examples),
      epochs_(config, corpus().pool()),
      invariants_(invariants_of(config, llm_, data_, runtime.job)) {
  if (config.decode_validation && data_.valid.empty())
    throw InputError("valid.decode needs validation; set data.valid");
  loader_.reader().row_groups->hold_at_most(config.row_groups_held);
}

void SpeechTask::initialise(const zero::Config& zero) {
  start_adapters(llm_, config_, zero, runtime_, [this] {
    std::vector<train::Step> steps;
    const auto first = epochs_[0];
    for (int64_t batch = 0; batch < std::min(config_.lora.init_steps, first->size()); ++batch)
      steps.push_back(complete(load_plain(corpus(), (*first)[batch]), data_.train));
    return steps;
  });
}

std::optional<train::ImportedState> SpeechTask::imported_state() const {
  std::optional<formats::AdamState> adam = read_init_optimizer(llm_, config_.start.init);
  if (!adam) return std::nullopt;
  // The data goes on as if those steps had been taken here.
  train::Position position{.epoch = 0, .batch = adam->steps};
  while (position.batch >= epochs_[position.epoch]->size()) {
    position = {position.epoch + 1, position.batch - epochs_[position.epoch]->size()};
    heartbeat();
  }
  return train::ImportedState{.step = adam->steps,
                              .updates = adam->updates,
                              .position = position,
                              .means = std::move(adam->means),
                              .variances = std::move(adam->variances)};
}

Description SpeechTask::describe_model() const {
  Description description = Description::of(llm_);
  description.history = {{"utterances", corpus().size()},
                         {"seconds", corpus().seconds()},
                         {"settings", public_settings(config_)},
                         {"earlier", data_.lineage.phases},
                         {"changes", changes_},
                         {"overlapping", data_.overlapping},
                         {"split_by_row", data_.is_split_by_row},
                         {"languages", spoken_languages(corpus(), llm_.prompt().languages())}};
  description.serving = serving_keys_in(shardvox::write_setting(config_.decode));
  const std::optional<std::string> language = only_language(corpus(), llm_.prompt().languages());
  if (language && language != llm_.prompt().languages().fallback())
    description.serving[kLanguageKey] = *language;
  if (runtime_.device->torch().is_cuda())
    description.serving[kPrecisionKey] = shardvox::write_setting(config_).at(kPrecisionKey);
  return description;
}

const std::string& SpeechTask::speech() const {
  if (speech_.empty()) speech_ = data_.speech().to_bytes();
  return speech_;
}

std::map<std::string, std::string> SpeechTask::attachments() const {
  return {{kSpeechFile, speech()}};
}

train::Task::Files SpeechTask::files() const {
  Files files{.logs = {kSkippedFile}};
  if (config_.data.valid_fraction > 0)
    files.fixed["held_out.jsonl"] = [this] { return held_out_manifest(); };
  return files;
}

train::Position SpeechTask::resume(const train::Resumption& from) {
  changes_ = from.changes;
  goes_on_in_the_data_ = from.position.epoch + from.position.batch > 0;
  return epochs_.resume(from);
}

Json SpeechTask::description() const {
  return describe_model().to_json();
}

train::Terms SpeechTask::terms() const {
  return {
      .work = "audio_seconds",
      .speed_unit = "audio s/s",
      .examples = "utterances",
      .to_train_something = "shorten model.freeze, or add a [lora] table",
      .to_validate = "set data.valid",
      .to_measure_more = "For wer and cer, set valid.decode=true",
      .to_start_from_a_result = "start a new phase with model.from and another output_dir",
      .to_save_memory = kMemoryAdvice,
      .percentages = {{"accuracy", "accuracy"}, {"cer", "CER"}, {"mer", "MER"}, {"wer", "WER"}}};
}

int64_t SpeechTask::steps_left(train::Position position, int64_t epochs) const {
  int64_t steps = 0;
  int64_t batches = 0;
  for (; position.epoch < epochs; position = {position.epoch + 1, 0}) {
    if (batches == 0 || !epochs_.next_has_same_size(position.epoch - 1))
      batches = epochs_[position.epoch]->size();
    steps += std::max<int64_t>(0, batches - position.batch);
    heartbeat();
  }
  return steps;
}

void SpeechTask::open_skip_list() {
  const fs::path file = config_.train.output_dir / kSkippedFile;
  if (goes_on_in_the_data_) runtime_.job.read_once([&] { data_.skipped.read_from(file); });
  runtime_.job.barrier();
  if (runtime_.job.leads()) data_.skipped.write_to(file);
}

std::string SpeechTask::held_out_manifest() const {
  std::string lines;
  std::set<std::string> keys;
  for (data::Utterance& utterance : data_.valid.back().corpus.all()) {
    while (utterance.keyed && !keys.insert(utterance.key).second)
      utterance.key += "'";  // two manifests may share one
    lines += dump_json(data::to_record(utterance)) + "\n";
  }
  return lines;
}

void SpeechTask::require_skipping_is_admitted(const data::Problem& problem) const {
  using OnChange = checkpoint::Config::OnChange;
  if (problem.is_wrong_audio && data_.is_split_by_row &&
      config_.train.checkpoint.on_change == OnChange::stop)
    throw InputError(
        "{}. The release that began this run trained on such audio, and this one skips it. Set "
        "checkpoint.on_change=keep_position to skip it, or data.trust_manifest=true to go on as "
        "before",
        problem.message());
}

void SpeechTask::seek(train::Position position, int64_t steps) {
  open_skip_list();
  // Or a fault in one would show only at the first validation.
  const auto read = [this](data::Utterance& utterance) { loader_.read_samples(utterance); };
  for (const DataSet& set : data_.valid) check_audio(set, read, data_.skipped, runtime_.job);
  steps_ = std::make_unique<Steps>(
      config_.data.workers, [this, position, steps]() mutable -> Steps::Producer {
        if (steps <= 0) return {};
        const int64_t to_go = steps;
        steps -= 1;
        // The data may have shrunk under a resumed run.
        if (position.batch >= epochs_[position.epoch]->size()) position = {position.epoch + 1, 0};
        const auto batches = epochs_[position.epoch];
        const int64_t number = position.batch;
        const std::uint64_t random_key = kernels::combine(
            kernels::combine(hash("dropout", config_.seed), position.epoch), position.batch);
        position.batch += 1;
        if (position.batch == batches->size()) position = {position.epoch + 1, 0};
        return [this, batches, number, random_key, to_go, next = position] {
          LoadedStep loaded = loader_.load(
              examples_.for_step((*batches)[number], random_key, to_go, loader_.team()));
          loaded.step.next = next;
          return loaded;
        };
      });
}

LoadedStep SpeechTask::load_plain(const data::Corpus& corpus,
                                  std::span<const data::Item> batch) const {
  return loader_.load(plain_examples(llm_, corpus, loader_.team().share_of(batch)));
}

train::Step SpeechTask::complete(LoadedStep loaded, const DataSet& set) {
  loader_.join_teams(loaded);
  std::map<int64_t, Json> failures;
  if (!runtime_.job.all_agree(loaded.failures.empty())) {
    for (const std::string& text : runtime_.job.all_gather(dump_json(loaded.failures))) {
      for (const Json& failure : Json::parse(text)) failures[failure.at("place")] = failure;
    }
  }
  train::Step& step = loaded.step;
  for (const auto& [place, failure] : failures) {
    const data::Problem problem = failure.at("problem");
    require_skipping_is_admitted(problem);
    set.skip_aloud(problem, data_.skipped);
    step.labels -= failure.at("labels").get<int64_t>();
    step.work -= failure.at("seconds").get<double>();
  }
  return std::move(step);
}

std::vector<checkpoint::Score> SpeechTask::validation_sets() const {
  std::vector<checkpoint::Score> sets;
  for (const DataSet& set : data_.valid) {
    sets.push_back(score_of(set, config_.decode, /*loss=*/0, /*accuracy=*/0));
    if (config_.decode_validation) sets.back().values.insert({{"wer", 0}, {"cer", 0}, {"mer", 0}});
  }
  return sets;
}

std::vector<checkpoint::Score> SpeechTask::validate(zero::Engine& engine) {
  std::vector<checkpoint::Score> scores = validate_cheaply(engine);
  finish_validating(engine, scores);
  return scores;
}

std::vector<checkpoint::Score> SpeechTask::validate_start(zero::Engine& engine) {
  // A short window suits only a model that was tuned on such, and would inflate the run's gain.
  DecodeConfig in_whole_windows = config_.decode;
  in_whole_windows.padding_seconds.reset();
  std::vector<checkpoint::Score> scores = validate_cheaply(engine);
  add_error_rates(in_whole_windows, engine, scores);
  return scores;
}

void SpeechTask::finish_validating(zero::Engine& engine, std::vector<checkpoint::Score>& scores) {
  add_error_rates(config_.decode, engine, scores);
}

std::vector<checkpoint::Score> SpeechTask::validate_cheaply(zero::Engine& engine) {
  std::vector<checkpoint::Score> scores;
  scores.reserve(data_.valid.size());
  for (const DataSet& set : data_.valid) scores.push_back(score(set, engine));
  return scores;
}

checkpoint::Score SpeechTask::score(const DataSet& set, zero::Engine& engine) {
  const data::Epoch batches = set.batches_in_order(config_.data);
  Steps steps(config_.data.workers, [&, next = int64_t{0}]() mutable -> Steps::Producer {
    if (next == batches.size()) return {};
    const int64_t batch = next;
    next += 1;
    return [&, batch] { return load_plain(set.corpus, batches[batch]); };
  });
  double loss = 0;
  double predicted = 0;
  double labels = 0;
  while (!steps.done()) {
    if (runtime_.job.any_asked_to_stop()) throw train::Interrupted();
    heartbeat("loading the validation set " + set.name);
    const train::Step step = complete(steps.take(), set);
    const zero::Totals totals = engine.evaluate(step.rounds);
    loss += totals.loss;
    predicted += totals.predicted;
    labels += static_cast<double>(step.labels);
  }
  return score_of(set, config_.decode, loss / labels, predicted / labels);
}

std::vector<data::Scored> SpeechTask::transcribe(const DataSet& set, const DecodeConfig& decode,
                                                 zero::Engine& engine) {
  Transcriber transcriber{.llm = llm_,
                          .config = decode,
                          .reader = loader_.reader(),
                          .skips = data_.skipped.allows_any(),
                          .gathers_once = config_.gather_for_validation.value_or(true),
                          .heeds_stop = true,
                          .takes_non_finite = true};
  if (runtime_.device->torch().is_cuda()) transcriber.readers = config_.data.workers;
  const std::vector<data::Utterance> utterances = set.corpus.all();
  return score_hypotheses(set, utterances, {transcriber(utterances, engine, runtime_)},
                          decode.normalize, data_.skipped)
      .rows;
}

void SpeechTask::add_error_rates(const DecodeConfig& decode, zero::Engine& engine,
                                 std::vector<checkpoint::Score>& scores) {
  if (!config_.decode_validation) return;
  for (std::size_t set = 0; set < scores.size(); ++set) {
    const std::vector<data::Scored> rows = transcribe(data_.valid[set], decode, engine);
    const data::ErrorCounts counts = total_errors(rows);
    scores[set].values.insert(
        {{"wer", counts.words.rate()}, {"cer", counts.cer()}, {"mer", counts.mixed.rate()}});
    scores[set].examples_text = table_of_worst(rows);
    if (set > 0) continue;
    log_first_transcripts(rows);
    symptoms_.observe(rows);
  }
}

bool SpeechTask::has_failed(zero::Engine& engine) {
  const TranscriptSymptoms symptoms = std::exchange(symptoms_, {});  // they are one model's
  symptoms.warn();
  return !symptoms.clearly_listens() &&
         is_audio_ignored(llm_, data_.valid.front().corpus, loader_, engine, runtime_.job);
}

void SpeechTask::review(zero::Engine& /*engine*/, const std::vector<checkpoint::Score>& before,
                        const std::vector<checkpoint::Score>& after) {
  report_change(before, after);
}

Weights SpeechTask::blend(const Weights& trained, Weights start, double share) const {
  return lora::blend(llm_.adapters(), trained, std::move(start), share);
}

Weights SpeechTask::average(const std::vector<Weights>& checkpoints) const {
  return lora::average(llm_.adapters(), checkpoints);
}

void SpeechTask::write_model(const fs::path& folder, const Weights& weights) const {
  Description description = describe_model();
  description.speech = speech();
  asr::write_model(folder, description, weights);
}

}  // namespace shardvox::asr
