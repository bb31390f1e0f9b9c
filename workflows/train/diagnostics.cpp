#include "workflows/train/diagnostics.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/printable.h"

namespace shardvox::asr {
namespace {

constexpr const char* kHelp = "See docs/recipes.md";
constexpr double kErrorRateOfAListener = 0.5;
constexpr int64_t kFewestToCompare = 4;
constexpr int64_t kMostSwapped = 16;
constexpr double kLossFromWrongAudio = 1.1;  // at least, over that with the right audio

int64_t most_alike(const std::vector<std::string>& texts) {
  std::map<std::string, int64_t> counts;
  int64_t most = 0;
  for (const std::string& text : texts) {
    counts[text] += 1;
    most = std::max(most, counts[text]);
  }
  return most;
}

/// Some utterances with different texts, from all over the corpus.
std::vector<Example> varied_examples(const SpeechLlm& llm, const data::Corpus& corpus) {
  std::vector<Example> examples;
  std::set<std::string> texts;
  const int64_t stride = std::max<int64_t>(1, corpus.size() / kMostSwapped);
  for (int64_t i = 0; i < corpus.size() && std::ssize(examples) < kMostSwapped; i += stride) {
    const data::Utterance utterance = corpus.at(corpus.pool().items[i]);
    if (texts.contains(utterance.text)) continue;
    texts.insert(utterance.text);
    examples.push_back({utterance, llm.prompt().for_training(utterance)});
  }
  return examples;
}

/// None if some rank could not use its audio.
std::optional<double> mean_loss(const std::vector<Example>& examples, const StepLoader& loader,
                                zero::Engine& engine, comm::Job& job) {
  // An utterance for each rank at a time, which surely fits.
  double loss = 0;
  int64_t labels = 0;
  for (auto first = examples.begin(); first != examples.end();) {
    const auto end = first + std::min<int64_t>(job.size(), examples.end() - first);
    LoadedStep loaded = loader.load(loader.team().share_of(std::span(first, end)));
    loader.join_teams(loaded);
    if (!job.all_agree(loaded.failures.empty())) return std::nullopt;
    loss += engine.evaluate(loaded.step.rounds).loss;
    labels += loaded.step.labels;
    first = end;
  }
  return loss / static_cast<double>(labels);
}

void report_set(const checkpoint::Score& before, const checkpoint::Score& after) {
  const auto has = [&](const char* metric) {
    return before.values.contains(metric) && after.values.contains(metric);
  };
  const char* metric = has("mer") ? "mer" : "loss";
  if (!has(metric)) return;
  const double start = before.values.at(metric);
  const double end = after.values.at(metric);
  if (has("mer")) {
    // The two are equal unless the text has a script with no spaces between words.
    const bool is_wer = has("wer") && after.values.at("wer") == end;
    log::info("{}: {} {:.2f}% before, {:.2f}% after", after.set, is_wer ? "WER" : "MER",
              100 * start, 100 * end);
  } else {
    log::info("{}: loss {:.4f} before, {:.4f} after. For error rates, set valid.decode=true",
              after.set, start, end);
  }
  if (end > start)
    log::warn(
        "on {}, the trained model is worse than the one that the run started from. Lower optim.lr, "
        "or train less. {}",
        after.set, kHelp);
}

}  // namespace

void report_change(const std::vector<checkpoint::Score>& before,
                   const std::vector<checkpoint::Score>& after) {
  for (const checkpoint::Score& score : after) {
    const auto start = std::ranges::find(before, score.set, &checkpoint::Score::set);
    if (start != before.end()) report_set(*start, score);
  }
}

void log_first_transcripts(const std::vector<data::Scored>& rows) {
  constexpr std::size_t kLogged = 3;
  // As JSON strings, so that no control character reaches the terminal.
  for (const data::Scored& row : rows | std::views::take(kLogged)) {
    log::info("  reference:  {:.200}", dump_json(row.utterance.text));
    log::info("  transcript: {:.200}", dump_json(row.hypothesis));
  }
}

std::string table_of_worst(const std::vector<data::Scored>& rows) {
  constexpr std::size_t kShown = 10;
  std::multimap<int64_t, const data::Scored*, std::greater<>> ranked;
  for (const data::Scored& row : rows) ranked.emplace(row.counts.mixed.errors(), &row);
  std::string table = "| Utterance | Errors | Reference | Hypothesis |\n|---|---|---|---|\n";
  for (const auto& [errors, row] : ranked | std::views::take(kShown)) {
    if (errors == 0) break;
    table += fmt::format("| {} | {} | {} | {} |\n", markdown_text(row->utterance.key), errors,
                         markdown_text(row->utterance.text), markdown_text(row->hypothesis));
  }
  return table;
}

void TranscriptSymptoms::observe(const std::vector<data::Scored>& rows) {
  std::vector<std::string> references;
  std::vector<std::string> hypotheses;
  data::Edits plain_edits;
  for (const data::Scored& row : rows) {
    plain_edits.add(data::align(data::plain_words(row.utterance.text),
                                data::plain_words(row.hypothesis), /*mixed=*/true));
    if (!row.has_speech()) continue;
    references.push_back(row.utterance.text);
    hypotheses.push_back(row.hypothesis);
  }
  const data::Edits edits = total_errors(rows).mixed;
  utterances_ = std::ssize(references);

  const int64_t identical = most_alike(hypotheses);
  const auto is_most = [&](int64_t count) { return 2 * count > utterances_; };
  const bool repeats_itself =
      utterances_ >= kFewestToCompare && is_most(identical) && !is_most(most_alike(references));
  identical_ = repeats_itself ? identical : 0;
  clearly_listens_ = !repeats_itself && edits.rate() < kErrorRateOfAListener;

  if (2 * plain_edits.errors() < edits.errors())
    style_errors_ = ErrorRates{.as_scored = edits.rate(), .plain = plain_edits.rate()};
}

void TranscriptSymptoms::warn() const {
  if (identical_ > 0)
    log::warn(
        "after the last step, the model seems to ignore the audio: {} of {} validation transcripts "
        "are the same. {}",
        identical_, utterances_, kHelp);
  if (style_errors_)
    log::warn(
        "references and transcripts differ mainly in case or punctuation: a validation's error "
        "rate of {:.2f}% is {:.2f}% without those. To score so, set "
        "score.normalize=lowercase,punctuation",
        100 * style_errors_->as_scored, 100 * style_errors_->plain);
}

bool is_audio_ignored(const SpeechLlm& llm, const data::Corpus& corpus, const StepLoader& loader,
                      zero::Engine& engine, comm::Job& job) {
  const std::vector<Example> own = varied_examples(llm, corpus);
  if (std::ssize(own) < kFewestToCompare) return false;
  std::vector<Example> swapped = own;
  for (std::size_t i = 0; i < own.size(); ++i)
    swapped[i].utterance = own[(i + 1) % own.size()].utterance;

  heartbeat("checking that the model listens");
  const std::optional<double> right = mean_loss(own, loader, engine, job);
  const std::optional<double> wrong = mean_loss(swapped, loader, engine, job);
  if (!right || !wrong || *wrong >= kLossFromWrongAudio * *right) return false;
  log::warn(
      "the trained model seems to ignore the audio: its loss is {:.3f} with each "
      "text's own audio, and {:.3f} with another's. Check that the texts belong to their audio. "
      "If the run began with a new projector, that needs far more than a few hours of speech. {}",
      *right, *wrong, kHelp);
  return true;
}

}  // namespace shardvox::asr
