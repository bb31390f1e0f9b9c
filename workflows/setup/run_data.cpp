#include "workflows/setup/run_data.h"

#include "data/identity/split.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/checkpoint/checkpoint.h"
#include "models/llm_asr/weights/saved_model.h"
#include "workflows/setup/stored_run.h"

namespace shardvox::asr {
namespace {

constexpr const char* kHeldOut = "held_out";
constexpr const char* kToAllowOverlap =
    "To validate on it all the same, set data.allow_overlap=true";

DataSet open_training_set(const data::DataConfig& config, const SpeechLlm& llm,
                          data::SkipList& skipped, comm::Job& job) {
  data::IndexConfig index = config.read.index;
  index.identify = config.valid_fraction > 0 || !config.valid.sets.empty();
  data::Limits limits = llm.limits();
  limits.min_seconds = config.min_seconds;
  limits.max_seconds = config.max_seconds;
  return open_set("data.train", config.train, index, limits, llm, skipped, job);
}

/// A name may be meant for only one of the manifests, but one that fits none is a mistake.
void require_named_columns(const RunData& data, const data::ManifestConfig& config) {
  data::ParseReport all;
  for (const auto& [path, report] : data.train.corpus.parse_reports()) all.add(report);
  for (const DataSet& set : data.valid) all.add(set.corpus.parse_reports().front().second);
  const std::vector<std::string> unused = data::unused_column_settings(all, config.roles);
  if (!unused.empty())
    throw InputError("{}: {}, nor on any other; correct the name, or leave it out",
                     data.train.corpus.parse_reports().front().first, unused.front());
}

int64_t count_chosen(const data::Selection& selection) {
  return std::ranges::count(selection, true);
}

}  // namespace

RunData::RunData(const RunConfig& config, const SpeechLlm& llm, comm::Job& job)
    : stored_index(index_of_run(config.train, job)),
      stored_model(stored_index.empty() ? Json::object()
                                        : json_of_run(config.train, checkpoint::kModelFile, job)),
      skipped(config.data.read.max_bad_share),
      train(open_training_set(config.data, llm, skipped, job)),
      lineage(read_lineage(config, job)) {
  data::IndexConfig index = config.data.read.index;
  index.identify = true;
  for (const auto& [name, manifest] : config.data.valid.sets) {
    if (name == kHeldOut && config.data.valid_fraction > 0)
      throw InputError(
          "data.valid_fraction makes the set held_out, and data.valid has one of that name; rename "
          "it");
    valid.push_back(open_set(fmt::format("data.valid ({})", name), {manifest}, index, llm.limits(),
                             llm, skipped, job));
    valid.back().name = name;
  }
  require_named_columns(*this, index.manifest);

  const bool is_resumed = !stored_index.empty();
  const std::string own_speech = is_resumed ? file_of_run(config.train, kSpeechFile, job) : "";
  const bool has_no_record = is_resumed && own_speech.empty();
  const bool was_split_by_row = stored_model.value("/history/split_by_row"_json_pointer, false);
  is_split_by_row = (has_no_record || was_split_by_row) && split_as_stored(config.data);
  lineage.speech.add(data::SpeechRecord::parse(own_speech, kSpeechFile));
  if (has_no_record && !is_split_by_row) {  // its data has changed, and the old split must hold
    const std::string recovered = job.from_leader([&] {
      const fs::path& named = config.train.checkpoint.resume_from;
      const auto old =
          recover_data(named.empty() ? config.train.output_dir / "final" : named, index);
      return old ? old->speech.to_bytes() : "";
    });
    lineage.speech.add(data::SpeechRecord::parse(recovered, kSpeechFile));
    if (recovered.empty()) lineage.unrecorded.push_back(Json::object());
  }
  recognise_unrecorded_data(config.data);
  if (!is_split_by_row) split_by_identity(config.data);

  if (valid.empty()) return;
  if (!lineage.unrecorded.empty())
    log::info(
        "what the starting model was trained on is not known, so the model card will give no "
        "scores");
  const std::vector<data::SpeechSpan> trained = speech().trained;
  for (const DataSet& set : valid) {
    const bool overlaps = count_chosen(data::OverlapFinder(set.corpus).own_items_in(trained)) > 0;
    if (overlaps)
      log::info(
          "{} shares speech with the training data, so the model card will not give its scores",
          set.key);
    if (overlaps || !lineage.unrecorded.empty()) overlapping.insert(set.name);
  }
}

data::SpeechRecord RunData::speech() const {
  data::SpeechRecord all{.trained = train.corpus.spans()};
  if (has_held_out_) all.held_out = valid.back().corpus.spans();
  all.add(lineage.speech);
  return all;
}

void RunData::hold_out(const data::Selection& chosen) {
  valid.push_back({"data.valid_fraction", kHeldOut, train.corpus.take_out(chosen),
                   train.corpus.totals().utterances});
  has_held_out_ = true;
  log::info("held out {} of those for validation", valid.back().corpus.size());
}

bool RunData::split_as_stored(const data::DataConfig& config) {
  const std::string stored =
      stored_index.value("identity", Json::object()).value(kTrainingDataId, "");
  if (config.valid_fraction == 0) return train.corpus.fingerprint() == stored;
  const data::Selection chosen = data::choose_held_out_by_row(train.corpus, config);
  data::Corpus rest = train.corpus;
  rest.take_out(chosen);
  if (rest.fingerprint() != stored) return false;
  hold_out(chosen);
  return true;
}

void RunData::recognise_unrecorded_data(const data::DataConfig& config) {
  if (lineage.unrecorded.empty()) return;
  data::Corpus rest = train.corpus;
  data::SpeechRecord as_split_then;
  if (config.valid_fraction > 0 && !is_split_by_row)
    as_split_then.held_out = rest.take_out(data::choose_held_out_by_row(rest, config)).spans();
  as_split_then.trained = rest.spans();
  const auto was_trained_on_it = [&](const Json& history) { return is_size_of(history, rest); };
  if (std::erase_if(lineage.unrecorded, was_trained_on_it) > 0) lineage.speech.add(as_split_then);
}

void RunData::split_by_identity(const data::DataConfig& config) {
  if (!config.allow_overlap) {
    for (DataSet& set : valid) separate_from_training(set);
  }
  if (config.valid_fraction == 0) return;
  const data::SpeechRecord held_out_alone{.held_out = lineage.speech.held_out};
  const data::Selection chosen = data::choose_held_out(
      train.corpus, config, config.allow_overlap ? held_out_alone : lineage.speech);
  if (count_chosen(chosen) == 0)
    throw InputError(
        "data.valid_fraction has nothing to hold out, since the model has been trained on all of "
        "data.train already. Set it to 0, or give other speech as data.valid. {}",
        kToAllowOverlap);
  hold_out(chosen);
  if (!config.allow_overlap) separate_from_training(valid.back());
}

void RunData::separate_from_training(DataSet& set) {
  const data::Selection seen = data::OverlapFinder(set.corpus).own_items_in(lineage.speech.trained);
  if (count_chosen(seen) == set.corpus.size())
    throw InputError("{}: the model has been trained on all of it already; give other speech. {}",
                     set.key, kToAllowOverlap);
  if (count_chosen(seen) > 0) {
    set.corpus.take_out(seen);
    log::info("{}: left out {} that the model has been trained on", set.key,
              count_of(count_chosen(seen), "utterance"));
  }

  const data::Selection shared =
      data::OverlapFinder(set.corpus).others_in_own(train.corpus.spans());
  if (2 * count_chosen(shared) > train.corpus.size())
    throw InputError("{} has the speech of {} of the {} in data.train; keep the two apart. {}",
                     set.key, count_chosen(shared), count_of(train.corpus.size(), "utterance"),
                     kToAllowOverlap);
  if (count_chosen(shared) > 0) {
    train.corpus.take_out(shared);
    log::info("data.train: left out {} whose speech is in {}",
              count_of(count_chosen(shared), "utterance"), set.key);
  }
}

}  // namespace shardvox::asr
