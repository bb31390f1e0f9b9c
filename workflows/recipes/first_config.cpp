#include "workflows/recipes/first_config.h"

#include "data/identity/overlap.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/nn/product.h"
#include "models/llm_asr/families/registry.h"
#include "workflows/plan/planner.h"
#include "workflows/recipes/config_builder.h"
#include "workflows/recipes/languages.h"
#include "workflows/setup/run_data.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kMostSampled = 1000;

constexpr double kMostSpeechLeftOut = 0.03;

constexpr double kValidShare = 0.05;
constexpr double kMostValidatedOnCpu = 200;
constexpr double kMostValidatedOnGpu = 2000;
constexpr int64_t kFewestValidatedWell = 20;
constexpr std::size_t kFewestSpeakersToSplit = 5;
// Over fewer steps, a few clips' error rate cannot tell one checkpoint from the next.
constexpr int64_t kFewestStepsBetweenValidations = 200;

constexpr int64_t kSmallestBatch = 16;
// The audio in a step that keeps an A100 busy. A faster card needs more.
constexpr double kSecondsForAnA100 = 240;
constexpr double kFlopsOfAnA100 = 312e12;
constexpr int64_t kFewestStepsInEpoch = 50;
constexpr double kWarmupShare = 0.08;

/// There are fewer epochs for more hours of speech, and for whole weights, which learn it by heart
/// sooner.
int64_t epochs_for(double seconds, bool whole_weights) {
  constexpr double kHour = 3600;
  if (seconds < 10 * kHour && !whole_weights) return 3;
  return seconds < 100 * kHour ? 2 : 1;
}

double to_two_digits(double value) {
  return std::stod(fmt::format("{:.2g}", value));
}

/// The user's settings that decide how the model is opened.
std::vector<std::string> for_recogniser(const ConfigBuilder& builder) {
  std::vector<std::string> overrides;
  const Json values = builder.values();
  for (const auto& item : values.items()) {
    const std::string& key = item.key();
    if (key == "device" || key == "data.language" || key == "model.new_languages" ||
        key == "model.decoder" || key.starts_with("model.encoder") ||
        key.starts_with("model.projector."))
      overrides.push_back(fmt::format("{}={}", key, dump_json(item.value())));
  }
  return overrides;
}

/// For a new model of this encoder and model.decoder. Returns the choices as overrides.
std::vector<std::string> choose_composition(ConfigBuilder& builder, const std::string& encoder) {
  builder.choose("model.encoder", encoder);
  std::vector<std::string> chosen{"model.encoder=" + encoder};
  if (builder.has("model.projector") || builder.user_set("model.encoder_window")) return chosen;
  if (const auto projector = suggest_projector(builder.config().architecture.encoder)) {
    builder.choose(projector->key, projector->value, projector->reason);
    chosen.push_back(projector->key + "=" + projector->value);
  }
  return chosen;
}

/// The training data, without the utterances that are too long for the encoder.
data::Corpus choose_data(ConfigBuilder& builder, const std::vector<std::string>& manifests,
                         const SpeechLlm& llm, comm::Job& job) {
  const std::string manifest = fmt::format("{}", fmt::join(manifests, " and "));
  builder.choose("data.train", manifests);
  const data::DataConfig& config = builder.config().data;
  const auto open = [&](const data::Limits& limits) {
    data::SkipList skipped(config.read.max_bad_share);
    return open_set(manifest, config.train, config.read.index, limits, llm, skipped, job).corpus;
  };
  data::Corpus all = open({});
  const int64_t longest = llm.encoder().max_samples();
  const int64_t seconds = longest / data::kSampleRate;
  const auto too_long = std::ranges::count_if(
      all.pool().items, [&](data::Item item) { return item.samples > longest; });
  if (too_long == 0) return all;
  if (too_long == all.size())
    throw InputError(
        "every utterance of {} is longer than the {} s that the encoder takes; split the "
        "recordings, or give the times of their segments",
        manifest, seconds);
  data::Corpus kept = open({.max_seconds = static_cast<double>(seconds)});
  const double share_lost = 1 - kept.seconds() / all.seconds();
  if (share_lost > kMostSpeechLeftOut && !builder.user_set("data.max_seconds"))
    throw InputError(
        "{:.0f}% of the speech in {} is in {} longer than the {} s that the encoder takes. Split "
        "the "
        "recordings, or give the times of their segments. To leave them out, give "
        "data.max_seconds={}",
        100 * share_lost, manifest, count_of(too_long, "utterance that is", "utterances that are"),
        seconds, seconds);
  builder.choose("data.max_seconds", seconds,
                 fmt::format("leaves out {} too long; split long recordings",
                             count_of(too_long, "utterance that is", "utterances that are")));
  return kept;
}

bool suits_whole_weights(ConfigBuilder& builder, const SpeechLlm& llm) {
  if (builder.has("lora")) return builder.config().lora.rank == 0;
  const bool needs_adapters = !llm.adapters().empty() || builder.user_set("model.quantize");
  return llm.family().first_run.trains_whole_weights && !needs_adapters;
}

void choose_whole_weights(ConfigBuilder& builder, const SpeechLlm& llm) {
  builder.choose("model.freeze", Json::array(), "nothing; for adapters, give init a lora.rank");
  builder.choose("optim.lr", to_two_digits(llm.family().first_run.whole_weights_lr),
                 "for whole weights");
}

void choose_adapters(ConfigBuilder& builder, const SpeechLlm& llm) {
  const FirstRun& first_run = llm.family().first_run;
  if (llm.family().base_of("projector") != nullptr)
    builder.choose("model.freeze", Json::array({"*"}), "all but the adapters");
  if (llm.adapters().empty() && builder.config().lora.init_from.empty()) {
    builder.choose("lora.rank", first_run.lora_rank);
    builder.choose("lora.targets", first_run.lora_targets);
  }
  builder.choose("optim.lr", first_run.lr, "for adapters");
}

bool was_trained_on_all(const data::Corpus& corpus, const Lineage& lineage) {
  if (lineage.speech.trained.empty()) return false;
  const data::Selection trained = data::OverlapFinder(corpus).own_items_in(lineage.speech.trained);
  return std::ranges::count(trained, false) == 0;
}

bool is_one_utterance_repeated(const data::Corpus& corpus) {
  const std::vector<data::SpeechSpan> spans = corpus.spans();
  return std::ranges::count(spans, spans.front().key(), &data::SpeechSpan::key) == corpus.size();
}

void choose_split(ConfigBuilder& builder, const data::Corpus& corpus, bool cuda, comm::Job& job) {
  if (builder.user_set("data.valid")) return;
  if (was_trained_on_all(corpus, read_lineage(builder.config(), job)))
    return builder.choose("data.valid_fraction", 0,
                          "the model has been trained on all of this speech");
  if (corpus.size() > 1 && is_one_utterance_repeated(corpus))
    return builder.choose("data.valid_fraction", 0, "all the rows have the same speech");
  const double most = cuda ? kMostValidatedOnGpu : kMostValidatedOnCpu;
  const auto size = static_cast<double>(corpus.size());
  const double share = std::min(kValidShare, most / size);
  builder.choose("data.valid_fraction", to_two_digits(share));
  const double fraction = builder.config().data.valid_fraction;
  if (fraction == 0) return;
  if (corpus.size() == 1)
    throw InputError("one utterance is too few to train and to validate on; list more");
  if (fraction * size < kFewestValidatedWell)
    log::warn(
        "fewer than {} utterances are held out, so the error rates will be rough; list more "
        "speech, or set data.valid",
        kFewestValidatedWell);

  std::set<std::string> speakers;
  for (const data::Utterance& utterance : sample_of(corpus, kMostSampled))
    speakers.insert(utterance.speaker);
  if (speakers.contains("")) return;
  const bool enough = speakers.size() >= kFewestSpeakersToSplit;
  builder.choose(
      "data.valid_by_speaker", enough,
      enough ? "no speaker is in both parts" : "there are too few speakers to spare one");
}

void choose_validation(ConfigBuilder& builder, const data::Corpus& corpus) {
  const RunConfig& config = builder.config();
  if (config.data.valid.sets.empty() && config.data.valid_fraction == 0) return;
  const int64_t steps_in_epoch = data::Epoch(corpus.pool(), config.data, config.seed, 0).size();
  const int64_t epochs = (kFewestStepsBetweenValidations + steps_in_epoch - 1) / steps_in_epoch;
  if (!builder.user_set("valid.every_steps"))
    builder.choose("valid.every_epochs", epochs, "and at the start and the end");
  builder.choose("valid.decode", true, "for error rates");
  if (!config.decode_validation) return;
  builder.choose("score.normalize", Json::array({"lowercase", "punctuation"}));
  builder.choose("checkpoint.best_by", "mer", "WER, by characters in scripts that have no spaces");
}

/// Some scripts take several tokens for each letter, and their transcripts must not be cut.
void choose_token_limit(ConfigBuilder& builder, const data::Corpus& corpus, const SpeechLlm& llm) {
  constexpr double kFastestOverMean = 2;
  double tokens = 0;
  double seconds = 0;
  for (const data::Utterance& utterance : sample_of(corpus, kMostSampled)) {
    if (utterance.text.empty()) continue;
    tokens += static_cast<double>(
        llm.tokenizer().encode(utterance.text, formats::Tokenizer::Specials::words_only).size());
    seconds += utterance.seconds();
  }
  if (seconds == 0) return;
  const double limit = std::ceil(kFastestOverMean * tokens / seconds);
  if (limit > builder.config().decode.max_tokens_per_second)
    builder.choose("decode.max_tokens_per_second", limit, "twice the mean of the transcripts");
}

void choose_batches(ConfigBuilder& builder, const data::Corpus& corpus, const Hardware& hardware) {
  int64_t batch = kSmallestBatch;
  if (hardware.cuda) {
    const double mean_seconds = corpus.seconds() / static_cast<double>(corpus.size());
    const double seconds = kSecondsForAnA100 * hardware.peak_flops / kFlopsOfAnA100;
    const auto to_fill_a_gpu = static_cast<int64_t>(seconds / mean_seconds);
    batch = std::max(batch, std::min(to_fill_a_gpu, corpus.size() / kFewestStepsInEpoch));
  }
  if (!builder.user_set("data.batch_seconds"))
    builder.choose("data.batch_size", batch, "of all ranks together");
  builder.choose("schedule.kind", "linear");
  if (!builder.user_set("schedule.warmup_steps"))
    builder.choose("schedule.warmup_share", kWarmupShare);
  const bool cpu_multiplies_bf16 = nn::product_type(at::empty({0}, at::kBFloat16)) != at::kFloat;
  builder.choose("train.precision", !hardware.cuda && cpu_multiplies_bf16 ? "bf16" : "auto");
}

/// The run itself chooses for its hardware, so this only says whether one rank here would fit.
void choose_memory(ConfigBuilder& builder, const Hardware& hardware, comm::Job& job) {
  builder.choose("train.memory", "auto",
                 "picks the fastest stage, micro-batches and offload that fit");
  BoundConfig given;
  given.config.train.output_dir = "runs";  // nothing is written there
  given.settings.read_table({builder.values(), "init", {}});
  BoundConfig for_one_rank = completed(given, /*ranks=*/0);
  for_one_rank.config.train.zero.shard_ranks = 0;
  const OpenRun run(for_one_rank, hardware, job);
  const Planner planner(run, hardware);
  if (!planner.plan().fits)
    log::warn("this will not fit in {} on one rank; see `shardvox plan`",
              log::bytes(planner.estimator().usable_memory(run.bound.config)));
}

}  // namespace

std::string first_config(const std::string& model, const std::vector<std::string>& manifests,
                         const std::vector<std::string>& overrides, comm::Job& job) {
  ConfigBuilder builder(overrides, "init");
  const bool composes = builder.user_set("model.decoder");
  std::vector<std::string> own = for_recogniser(builder);
  if (composes) std::ranges::copy(choose_composition(builder, model), std::back_inserter(own));
  Recogniser recogniser(composes ? "" : model, own, job);
  const Hardware hardware = Hardware::of(*recogniser.runtime().device);
  const bool cuda = hardware.cuda;

  const data::Corpus corpus = choose_data(builder, manifests, recogniser.llm(), job);
  if (!composes)
    builder.choose(recogniser.is_saved_model() ? "model.from" : "model.pretrained", model);
  const bool whole_weights = suits_whole_weights(builder, recogniser.llm());
  if (whole_weights) {
    choose_whole_weights(builder, recogniser.llm());
  } else {
    choose_adapters(builder, recogniser.llm());
  }
  if (!builder.user_set("train.max_steps"))
    builder.choose("train.epochs", epochs_for(corpus.seconds(), whole_weights));
  choose_split(builder, corpus, cuda, job);
  choose_languages(builder, recogniser, corpus);
  choose_batches(builder, corpus, hardware);
  choose_validation(builder, corpus);
  choose_token_limit(builder, corpus, recogniser.llm());
  choose_memory(builder, hardware, job);

  return fmt::format("# For {}, {} of speech, on a {}. `shardvox config` lists every key.\n{}",
                     count_of(corpus.size(), "utterance"), log::duration(corpus.seconds()),
                     cuda ? "GPU" : "CPU", builder.text());
}

}  // namespace shardvox::asr
