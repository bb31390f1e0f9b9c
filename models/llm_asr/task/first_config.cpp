#include "models/llm_asr/task/first_config.h"

#include "engine/base/log.h"
#include "engine/nn/product.h"
#include "models/llm_asr/task/data_sets.h"
#include "models/llm_asr/task/planner.h"
#include "models/llm_asr/task/recogniser.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kMostSampled = 1000;
constexpr int64_t kClipsForLanguage = 16;
constexpr double kUsableMemoryShare = 0.8;

constexpr double kValidShare = 0.05;
constexpr double kMostValidatedOnCpu = 200;
constexpr double kMostValidatedOnGpu = 2000;
constexpr std::size_t kFewestSpeakersToSplit = 5;

constexpr int64_t kSmallestBatch = 16;
constexpr double kSecondsForAGpu = 240;
constexpr int64_t kFewestStepsInEpoch = 50;
constexpr double kWarmupShare = 0.08;

/// Fewer for more hours of speech.
int64_t epochs_for(double seconds) {
  constexpr double kHour = 3600;
  if (seconds < 10 * kHour) return 3;
  return seconds < 100 * kHour ? 2 : 1;
}

/// A config that is being written.
class Draft {
 public:
  explicit Draft(const std::vector<std::string>& overrides) {
    config_.describe(settings_);
    for (const std::string& assignment : overrides) settings_.read_override(assignment);
    for (const Settings::Key& key : settings_.keys()) {
      if (!key.given_at.empty()) users_keys_.insert(key.name);
    }
  }

  RunConfig& config() { return config_; }
  Settings& settings() { return settings_; }
  bool user_set(const std::string& key) const { return users_keys_.contains(key); }

  /// Unless the user has set it.
  void choose(const std::string& key, const Json& value, const std::string& comment = "") {
    if (user_set(key)) return;
    settings_.read_table({{{key, value}}, "init", fs::current_path()});
    comments_[key] = comment;
  }

  std::string text() const { return settings_.to_commented_toml(comments_); }

 private:
  RunConfig config_;
  Settings settings_;
  std::set<std::string> users_keys_;
  std::map<std::string, std::string> comments_;
};

/// The overrides that decide how the model is opened and heard.
std::vector<std::string> for_recogniser(std::vector<std::string> overrides) {
  std::erase_if(overrides, [](const std::string& assignment) {
    return !assignment.starts_with("device=") && !assignment.starts_with("data.language=");
  });
  return overrides;
}

/// From all over the corpus.
std::vector<data::Utterance> sample_of(const data::Corpus& corpus, int64_t most) {
  const int64_t count = std::min(most, corpus.size());
  std::vector<data::Utterance> sample;
  sample.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    sample.push_back(corpus.at(corpus.pool().items[i * corpus.size() / count]));
  return sample;
}

void choose_model(Draft& draft, const std::string& model, const SpeechLlm& llm) {
  const bool is_our_own = !Description::find(model).empty();
  draft.choose(is_our_own ? "model.from" : "model.pretrained", model);
  const FirstRun& first_run = llm.family().first_run;
  if (llm.family().base_of("projector") != nullptr && draft.config().lora.rank != 0)
    draft.choose("model.freeze", Json::array({"*"}), "all but the adapters");
  if (llm.adapters().empty()) {
    draft.choose("lora.rank", first_run.lora_rank);
    draft.choose("lora.targets", first_run.lora_targets);
  }
  draft.choose("optim.lr", first_run.lr, "for adapters; whole weights need about a fiftieth of it");
}

void choose_language(Draft& draft, Recogniser& recogniser, const data::Corpus& corpus) {
  const auto states_its_own = [](const data::Utterance& utterance) {
    return !utterance.language.empty() || !utterance.stated_language.empty();
  };
  if (!recogniser.llm().prompt().needs_language() ||
      std::ranges::all_of(sample_of(corpus, kMostSampled), states_its_own))
    return;
  std::vector<data::Utterance> clips = sample_of(corpus, kClipsForLanguage);
  Transcriber transcriber = recogniser.transcriber();
  transcriber.reader = draft.config().data.read.index.audio_reader();
  std::map<std::string, int64_t> votes;
  for (const Hypothesis& heard : transcriber(clips, recogniser.engine(), recogniser.runtime()))
    votes[heard.language] += 1;
  const auto& [language, count] =
      *std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
  draft.choose(
      "data.language", language,
      fmt::format("the model heard this in {} of {} clips; check it", count, clips.size()));
}

void choose_validation(Draft& draft, const data::Corpus& corpus, bool cuda) {
  draft.choose("valid.decode", true, "for error rates");
  draft.choose("score.normalize", Json::array({"lowercase", "punctuation"}));
  draft.choose("checkpoint.best_by", "mer", "WER, with each Chinese character as a word");
  draft.choose("checkpoint.final", "best");
  if (draft.user_set("data.valid")) return;

  const double most = cuda ? kMostValidatedOnGpu : kMostValidatedOnCpu;
  const double share = std::min(kValidShare, most / static_cast<double>(corpus.size()));
  draft.choose("data.valid_fraction", std::stod(fmt::format("{:.2g}", share)));
  std::set<std::string> speakers;
  for (const data::Utterance& utterance : sample_of(corpus, kMostSampled))
    speakers.insert(utterance.speaker);
  if (speakers.contains("")) return;
  const bool enough = speakers.size() >= kFewestSpeakersToSplit;
  draft.choose("data.valid_by_speaker", enough,
               enough ? "no speaker is in both parts" : "there are too few speakers to spare one");
}

void choose_batches(Draft& draft, const data::Corpus& corpus, const SpeechLlm& llm, bool cuda) {
  const int64_t longest = llm.encoder().max_samples();
  const auto too_long = std::ranges::count_if(
      corpus.pool().items, [&](data::Item item) { return item.samples > longest; });
  if (too_long > 0)
    draft.choose("data.max_seconds", longest / data::kSampleRate,
                 fmt::format("leaves out {} that the encoder cannot take; split them", too_long));

  int64_t batch = kSmallestBatch;
  if (cuda) {
    const double mean_seconds = corpus.seconds() / static_cast<double>(corpus.size());
    const auto to_fill_a_gpu = static_cast<int64_t>(kSecondsForAGpu / mean_seconds);
    batch = std::max(batch, std::min(to_fill_a_gpu, corpus.size() / kFewestStepsInEpoch));
  }
  if (!draft.user_set("data.batch_seconds"))
    draft.choose("data.batch_size", batch, "of all ranks together");
  if (!draft.user_set("train.max_steps"))
    draft.choose("train.epochs", epochs_for(corpus.seconds()));
  draft.choose("schedule.kind", "linear");
  if (!draft.user_set("schedule.warmup_steps")) draft.choose("schedule.warmup_share", kWarmupShare);
  const bool cpu_multiplies_bf16 = nn::product_type(at::empty({0}, at::kBFloat16)) != at::kFloat;
  draft.choose("train.precision", cuda || cpu_multiplies_bf16 ? "bf16" : "fp32");
}

/// Adds what it takes to fit one rank into `memory`.
void choose_memory(Draft& draft, bool cuda, int64_t memory, comm::Job& job) {
  RunConfig config;
  config.train.output_dir = "runs";  // nothing is written there
  Settings settings;
  config.describe(settings);
  settings.read_table({draft.settings().to_json(), "init", {}});
  config.check(/*ranks=*/0);
  config.train.zero.shard_ranks = 0;
  const auto llm = build_model(config, settings, cuda, job);
  const RunData data(config.data, *llm, job);
  const data::Epoch first_epoch(data.train.corpus.pool(), config.data, config.seed, 0);
  const Estimator estimator(config, *llm, data.train.corpus, first_epoch, cuda, /*ranks=*/1);
  const Fit fit = cheapest_fit(config, estimator, memory);
  const std::string size = log::bytes(static_cast<double>(memory));
  if (!fit.fits) log::warn("this will not fit in {} on one rank; see `shardvox plan`", size);
  for (const std::string& assignment : fit.settings) {
    const std::size_t equals = assignment.find('=');
    const std::string text = assignment.substr(equals + 1);
    const Json value = Json::accept(text) ? Json::parse(text) : Json(text);
    draft.choose(assignment.substr(0, equals), value, "to fit in " + size);
  }
}

}  // namespace

std::string first_config(const std::string& model, const std::string& manifest,
                         const std::vector<std::string>& overrides, comm::Job& job) {
  Draft draft(overrides);
  draft.choose("data.train", manifest);
  Recogniser recogniser(model, for_recogniser(overrides), job);
  const device::Device& device = *recogniser.runtime().device;
  const bool cuda = device.torch().is_cuda();

  const data::DataConfig& data = draft.config().data;
  data::SkipList skipped(data.read.max_bad_share);
  const DataSet set =
      open_set("MANIFEST", data.train, data.read.index, {}, recogniser.llm(), skipped, job);

  choose_model(draft, model, recogniser.llm());
  choose_language(draft, recogniser, set.corpus);
  choose_validation(draft, set.corpus, cuda);
  choose_batches(draft, set.corpus, recogniser.llm(), cuda);
  const auto memory = static_cast<double>(device.memory_limit_bytes());
  choose_memory(draft, cuda, static_cast<int64_t>(kUsableMemoryShare * memory), job);

  return fmt::format(
      "# For {} utterances, {} of speech, on a {}. `shardvox config` lists every key.\n{}",
      set.corpus.size(), log::duration(set.corpus.seconds()), cuda ? "GPU" : "CPU", draft.text());
}

}  // namespace shardvox::asr
