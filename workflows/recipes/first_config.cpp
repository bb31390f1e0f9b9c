#include "workflows/recipes/first_config.h"

#include "data/identity/overlap.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/unicode.h"
#include "models/llm_asr/families/registry.h"
#include "workflows/plan/planner.h"
#include "workflows/recipes/config_builder.h"
#include "workflows/recipes/languages.h"
#include "workflows/recipes/training.h"
#include "workflows/setup/run_data.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kMostSampled = 1000;

constexpr double kMostSpeechLeftOut = 0.03;

// Chinese with an acronym here and there has no lower case either.
constexpr double kLeastShareInCapitals = 0.25;

constexpr double kValidShare = 0.05;
constexpr double kMostValidatedOnCpu = 200;
constexpr double kMostValidatedOnGpu = 2000;
constexpr int64_t kFewestValidatedWell = 20;
constexpr std::size_t kFewestSpeakersToSplit = 5;
// Over fewer steps, a few clips' error rate cannot tell one checkpoint from the next.
constexpr int64_t kFewestStepsBetweenValidations = 200;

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
  for (const Suggestion& each : suggest_composition(builder.config().architecture)) {
    if (builder.user_set(each.key)) continue;
    builder.choose(each.key, each.value, each.reason);
    chosen.push_back(fmt::format("{}={}", each.key, dump_json(each.value)));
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

/// Kaldi's corpora are often in capitals, which a model would have to learn to spell anew.
void choose_case(ConfigBuilder& builder, const data::Corpus& corpus) {
  const Regex lower(R"(\p{Ll})");
  const Regex capitals(R"(\p{Lu}{2} \p{Lu}{2})");
  const Regex tag(R"(<[^>]*>|\[[^\]]*\])");
  const std::vector<data::Utterance> sample = sample_of(corpus, kMostSampled);
  int64_t in_capitals = 0;
  for (const data::Utterance& utterance : sample) {
    const std::string words = tag.replace(utterance.text, "");
    if (lower.occurs_in(words)) return;
    in_capitals += capitals.occurs_in(words) ? 1 : 0;
  }
  if (static_cast<double>(in_capitals) >=
      kLeastShareInCapitals * static_cast<double>(sample.size()))
    builder.choose("data.clean", Json::array({"lowercase"}), "the transcripts are all in capitals");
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

void choose_validation(ConfigBuilder& builder, const data::Corpus& corpus, Novelty novelty) {
  const RunConfig& config = builder.config();
  if (config.data.valid.sets.empty() && config.data.valid_fraction == 0) return;
  const int64_t epochs = epochs_for_steps(kFewestStepsBetweenValidations, builder, corpus);
  if (!builder.user_set("valid.every_steps"))
    builder.choose("valid.every_epochs", epochs, "and at the start and the end");
  builder.choose("valid.decode", true, "for error rates");
  if (!config.decode_validation) return;
  builder.choose("score.normalize", Json::array({"lowercase", "punctuation"}));
  if (novelty.language)
    return builder.choose("checkpoint.best_by", "cer",
                          "in a new language, most words have an error");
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

/// Many languages spell with a symbol that the model takes for a sign of no speech.
void choose_symbols(ConfigBuilder& builder, const data::Corpus& corpus, const SpeechLlm& llm) {
  constexpr double kLeastShareOfUtterances = 0.02;
  const std::vector<data::Utterance> sample = sample_of(corpus, kMostSampled);
  std::map<std::string, double> shares;
  for (const data::Utterance& utterance : sample) {
    for (const std::string& symbol : llm.prompt().suppressed_symbols_in(utterance.text))
      shares[symbol] += 1 / static_cast<double>(sample.size());
  }
  // An earlier result's own symbols are not suppressed, so they are not among those.
  Json symbols = llm.architecture().to_json().value("model.symbols", Json::array());
  const std::size_t inherited = symbols.size();
  for (const auto& [symbol, share] : shares) {
    if (share >= kLeastShareOfUtterances) symbols.push_back(symbol);
  }
  if (symbols.size() > inherited)
    builder.choose("model.symbols", symbols, "the transcripts have these, which it would suppress");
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
  choose_case(builder, corpus);
  choose_split(builder, corpus, cuda, job);
  const Novelty novelty{.language = choose_languages(builder, recogniser, corpus),
                        .projector = composes};
  choose_training(builder, recogniser.llm(), corpus, hardware, novelty);
  choose_validation(builder, corpus, novelty);
  choose_token_limit(builder, corpus, recogniser.llm());
  choose_symbols(builder, corpus, recogniser.llm());
  choose_memory(builder, hardware, job);

  return fmt::format("# For {}, {} of speech, on a {}. `shardvox config` lists every key.\n{}",
                     count_of(corpus.size(), "utterance"), log::duration(corpus.seconds()),
                     cuda ? "GPU" : "CPU", builder.text());
}

}  // namespace shardvox::asr
