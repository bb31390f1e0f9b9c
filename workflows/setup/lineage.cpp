#include "workflows/setup/lineage.h"

#include "data/identity/split.h"
#include "engine/checkpoint/checkpoint.h"
#include "models/llm_asr/weights/saved_model.h"

namespace shardvox::asr {
namespace {

/// The folders with the model.json of those that have one.
std::set<fs::path> earlier_models(const RunConfig& config, bool may_fetch) {
  std::vector<fs::path> sources = config.lora.init_from;
  std::vector<Location> locations{config.start.from, config.architecture.pretrained,
                                  config.architecture.encoder, config.architecture.decoder};
  for (const InitFile& file : config.start.init) locations.push_back(file.path);
  for (const Location& location : locations) {
    if (location.is_folder()) {
      sources.emplace_back(location.text);
    } else if (may_fetch && location.is_remote() && !hub::is_on_hub(location)) {
      sources.push_back(hub::local_copy("model.from", location));
    }
  }
  std::set<fs::path> folders;
  for (const fs::path& source : sources) {
    // An adapter or a file of weights may be a part of a model.
    for (const fs::path& place : {source, source.parent_path()}) {
      const fs::path folder = Description::find(place);
      if (folder.empty() || !JsonObject::read(folder / checkpoint::kModelFile).has("adapters"))
        continue;
      folders.insert(fs::canonical(folder));
      break;
    }
  }
  return folders;
}

std::optional<RecoveredData> recover(const fs::path& model, const data::IndexConfig& config,
                                     int depth);

/// `depth` counts the later phases through which this one was reached.
Lineage lineage_on_leader(const RunConfig& config, int depth) {
  constexpr int kMostPhases = 8;
  Lineage lineage;
  for (const fs::path& folder : earlier_models(config, /*may_fetch=*/depth == 0)) {
    const Description model = Description::read(folder);
    for (const Json& phase : model.history.value("earlier", Json::array()))
      lineage.phases.push_back(phase);
    if (model.history.contains("settings"))
      lineage.phases.push_back({{"utterances", model.history.at("utterances")},
                                {"seconds", model.history.at("seconds")},
                                {"settings", model.history.at("settings")}});
    if (!model.speech.empty()) {
      lineage.speech.add(data::SpeechRecord::parse(model.speech, (folder / kSpeechFile).string()));
      continue;
    }
    // Stored runs name each other, and could do so in a circle.
    const auto recovered =
        depth < kMostPhases ? recover(folder, config.data.read.index, depth + 1) : std::nullopt;
    if (recovered) lineage.speech.add(recovered->speech);
    if (!recovered || !recovered->is_exact) lineage.unrecorded.push_back(model.history);
  }
  return lineage;
}

/// Empty if `model` is in no run's folder.
std::optional<RunConfig> config_of(const fs::path& model, const fs::path& run) {
  std::vector<fs::path> checkpoints = checkpoint::list(run / "checkpoints");
  if (fs::exists(model / checkpoint::kIndexFile)) checkpoints.push_back(model);
  RunConfig stored;
  Settings settings;
  stored.describe(settings);
  if (!checkpoints.empty()) {
    const checkpoint::Checkpoint newest(checkpoints.back());
    settings.read_table({newest.index().at("settings"), newest.index().where(), {}});
  } else if (fs::exists(run / "summary.json")) {
    settings.read_file(run / "config.toml");
  }
  return stored.data.train.empty() ? std::nullopt : std::optional(stored);
}

/// One row for each that the run listed as held out. Any other copy of it was trained on.
data::Selection rows_listed_in(const data::Corpus& listed, const data::Corpus& corpus) {
  std::multiset<std::uint64_t> keys;
  for (const data::SpeechSpan& span : listed.spans()) keys.insert(span.key());
  data::Selection chosen;
  for (const data::SpeechSpan& span : corpus.spans())
    chosen.push_back(!keys.extract(span.key()).empty());
  return chosen;
}

/// Whether the run of that config began from a model of ours that it can no longer be asked about.
bool has_lost_start(const RunConfig& config) {
  const Location& from = config.start.from;
  return !from.text.empty() && !hub::is_on_hub(from) && !data::present(from.text);
}

std::optional<RecoveredData> read_data_again(const fs::path& run, const RunConfig& stored,
                                             const Json& history, int depth) {
  const data::DataConfig& config = stored.data;
  const auto open = [&](const std::vector<data::WeightedManifest>& manifests,
                        const data::Limits& limits) {
    return data::Corpus(manifests, config.read.index, limits);
  };
  data::Corpus train =
      open(config.train, {.min_seconds = config.min_seconds, .max_seconds = config.max_seconds});
  if (std::ssize(train.problems()) >= train.size()) return std::nullopt;  // its audio has gone

  std::map<std::string, data::Corpus> sets;
  RecoveredData recovered;
  if (config.valid_fraction > 0) {
    const fs::path listed = run / "held_out.jsonl";
    const data::IndexConfig plain{
        .manifest = {.allow_commands = config.read.index.manifest.allow_commands,
                     .audio_only = true},
        .folder = config.read.index.folder,
        .identify = true};
    const data::Selection chosen = fs::exists(listed)
                                       ? rows_listed_in(data::Corpus({{listed}}, plain, {}), train)
                                       : data::choose_held_out_by_row(train, config);
    recovered.speech.held_out =
        sets.emplace("held_out", train.take_out(chosen)).first->second.spans();
  }
  recovered.speech.trained = train.spans();
  const bool is_unchanged = is_size_of(history, train);
  // A manifest that has none of the held-out rows was rewritten, and says nothing of the run.
  if (!is_unchanged && recovered.speech.held_out.empty()) return std::nullopt;
  const Lineage earlier = lineage_on_leader(stored, depth);
  recovered.speech.add(earlier.speech);
  recovered.is_exact = is_unchanged && earlier.unrecorded.empty() && !has_lost_start(stored);
  if (!recovered.is_exact) return recovered;

  for (const auto& [name, manifest] : config.valid.sets) {
    if (data::present(manifest.path)) sets.emplace(name, open({manifest}, /*limits=*/{}));
  }
  for (const auto& [name, set] : sets) {
    const data::Selection trained = data::OverlapFinder(set).own_items_in(recovered.speech.trained);
    if (set.size() > 0 && std::ranges::count(trained, true) == 0) recovered.clean_sets.insert(name);
  }
  return recovered;
}

std::optional<RecoveredData> recover(const fs::path& model, const data::IndexConfig& config,
                                     int depth) {
  const bool is_checkpoint = checkpoint::step_of(model.filename()).has_value();
  const fs::path run = is_checkpoint ? model.parent_path().parent_path() : model.parent_path();
  try {
    std::optional<RunConfig> stored = config_of(model, run);
    if (!stored) return std::nullopt;
    data::IndexConfig& index = stored->data.read.index;
    index.manifest.allow_commands = config.manifest.allow_commands;
    index.folder = config.folder;
    index.identify = true;
    const Json history = fs::exists(model) ? Description::read(model).history : Json::object();
    return read_data_again(run, *stored, history, depth);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

bool is_size_of(const Json& history, const data::Corpus& corpus) {
  return history.value("utterances", 0) == corpus.size() &&
         history.value("seconds", 0.0) == corpus.seconds();
}

Lineage read_lineage(const RunConfig& config, comm::Job& job) {
  Lineage own;
  const Json facts = Json::parse(job.from_leader([&] {
    own = lineage_on_leader(config, /*depth=*/0);
    return dump_json({{"phases", own.phases}, {"unrecorded", own.unrecorded}});
  }));
  const std::string speech = job.from_leader([&] { return own.speech.to_bytes(); });
  return {data::SpeechRecord::parse(speech, kSpeechFile), facts.at("phases"),
          facts.at("unrecorded")};
}

std::optional<RecoveredData> recover_data(const fs::path& model, const data::IndexConfig& config) {
  return recover(model, config, /*depth=*/0);
}

}  // namespace shardvox::asr
