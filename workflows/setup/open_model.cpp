#include "workflows/setup/open_model.h"

#include <ranges>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/outputs/receipts.h"
#include "engine/checkpoint/checkpoint.h"
#include "models/llm_asr/families/registry.h"
#include "models/llm_asr/serving.h"
#include "workflows/setup/precision.h"
#include "workflows/setup/stored_run.h"

namespace shardvox::asr {
namespace {

using hub::is_on_hub;

/// The model's file has the architecture's keys, and the index has all.
Json settings_of_run(const train::Config& config, comm::Job& job,
                     const char* file = checkpoint::kModelFile) {
  return json_of_run(config, file, job).value("settings", Json::object());
}

std::optional<zero::Precision> precision_of_run(const train::Config& config, comm::Job& job) {
  return stored_precision(settings_of_run(config, job, checkpoint::kIndexFile));
}

/// A branch on the hub may have moved since the run began.
void keep_commits_of_run(RunConfig& config, comm::Job& job) {
  const auto may_move = [&](const auto setting) {
    const Location& location = config.architecture.*setting;
    return is_on_hub(location) && !hub::is_commit(base_commit(location).value_or(""));
  };
  if (std::ranges::none_of(kBases | std::views::values, may_move)) return;
  const Json before = settings_of_run(config.train, job);
  for (const auto& [key, setting] : kBases) {
    Location& now = config.architecture.*setting;
    const Location pinned{before.value(key, "")};
    if (!may_move(setting) || !is_on_hub(pinned) || base_name(now) != base_name(pinned)) continue;
    log::info("{}: the run keeps {}, which it began with", key, pinned.text);
    now = pinned;
  }
}

/// A run goes on as it began, though a default has changed since.
void keep_defaults_of_run(const train::Config& config, Settings& settings, comm::Job& job) {
  const Json before = settings_of_run(config, job, checkpoint::kIndexFile);
  if (before.empty()) return;
  Json kept = Json::object();
  for (const Settings::Key& key : settings.keys()) {
    if (!key.former_default.is_null()) kept[key.name] = key.value_in(before);
  }
  settings.read_defaults({kept, "the run", {}});
}

/// For a base or an adapter that has its own table. The user's setting wins, and a run stays as it
/// began.
bool should_untie(const RunConfig& config, comm::Job& job) {
  const Json before = settings_of_run(config.train, job);
  const bool began_tied = !before.empty() && !before.value("model.untie_head", false);
  if (config.architecture.untie_head.value_or(!began_tied)) {
    log::info("the model's files have their own output layer or embedding, so the two are untied");
    return true;
  }
  log::warn(
      "the model's files have their own output layer or embedding, but this run has one table for "
      "both, "
      "so its logits are not PEFT's or transformers'. For those, start a run with "
      "model.untie_head=true");
  return false;
}

/// Rank 0 downloads each model, and all take the commit that it found.
void pin_hub_names(Architecture& architecture, comm::Job& job) {
  const auto on_hub = [&](const auto setting) { return is_on_hub(architecture.*setting); };
  if (std::ranges::none_of(kBases | std::views::values, on_hub)) return;
  const std::string pinned = job.from_leader([&] {
    const Family family = open_family(architecture);
    Json commits = Json::object();
    for (const Base& base : family.bases) {
      if (on_hub(base.setting)) commits[base.key] = base.files.pinned().text;
    }
    return dump_json(commits);
  });
  Settings settings;
  architecture.describe(settings);
  settings.read_defaults({Json::parse(pinned), "the hub", {}});
  if (job.local_size() == job.size()) return;
  // A host may have a cache of its own, which its first rank then fills for the others.
  job.leader_first([&] {
    if (job.local_rank() == 0) open_family(architecture);
  });
  job.barrier();
}

/// The serving settings that a new phase takes over. A run of an earlier release took none.
Json inherited_settings(const SavedModel& saved, const Json& stored_model) {
  Json values = saved.description.settings;
  if (stored_model.empty() || stored_model.contains("serving"))
    values.update(serving_keys_in(saved.description.serving));
  return values;
}

/// An earlier release chose the prompt's stop token even for an LLM that had never learnt it.
void keep_stop_token_of_run(SpeechLlm& llm, const Json& stored_model) {
  const Json before = stored_model.value("settings", Json::object());
  const std::string stored = before.value("model.stop_token", "");
  const bool has_same_prompt = before.value("model.prompt", "") == llm.architecture().prompt;
  if (stored.empty() || !has_same_prompt || stored == llm.architecture().stop_token) return;
  if (llm.try_to_ask("model.stop_token", stored))
    log::info("model.stop_token: the run keeps {}, which it began with", stored);
}

/// So that an export works where the hub cannot be reached.
void fetch_files_for_exports(const SpeechLlm& llm, comm::Job& job) {
  job.from_leader([&] {
    for (const Base& base : llm.family().bases) {
      if (!is_on_hub(base.files.pinned()) || llm.architecture().shapes_only) continue;
      base.side_files();
      base.licence_files();
      base.card();
    }
    return "";
  });
}

Json read_spellings(const SpeechLlm& llm, const Location& location) {
  constexpr const char* kFile = "normalizer.json";
  if (!location.text.empty())
    return hub::Repository("score.spellings", location, /*shapes_only=*/true).json(kFile).json();
  for (const Base& base : llm.family().bases) {
    if (base.files.find(kFile)) return base.files.json(kFile).json();
  }
  throw InputError(
      "whisper_english needs Whisper's {}, and this model has none; set "
      "score.spellings=openai/whisper-tiny",
      kFile);
}

}  // namespace

std::unique_ptr<SpeechLlm> build_model(Architecture& architecture, std::uint64_t seed,
                                       int64_t slice_elements, comm::Job& job) {
  pin_hub_names(architecture, job);
  heartbeat("opening the model");
  std::unique_ptr<SpeechLlm> llm;
  std::map<std::string, std::string> checksums;
  job.read_once([&] {
    llm = std::make_unique<SpeechLlm>(architecture, seed, slice_elements);
    checksums = llm->file_checksums();
  });
  architecture = llm->architecture();
  job.require_same(checksums);
  return llm;
}

std::vector<fs::path> files_of_model(const SpeechLlm& llm, const fs::path& saved) {
  constexpr auto kSuffixes = std::to_array<std::string_view>(
      {".json", ".safetensors", ".bin", ".pt", ".txt", ".model", ".yaml", ".jinja", ".tiktoken"});
  std::set<fs::path> files;
  const auto add = [&](const fs::path& file) {
    const std::string name = file.filename();
    // A run's folder, or a report, may lie among them.
    const bool is_a_result_of_ours =
        name.starts_with('.') || name == "summary.json" || FileReceipt::read(file).has_value();
    if (std::ranges::count(kSuffixes, file.extension().native()) > 0 && !is_a_result_of_ours)
      files.insert(file);
  };
  std::error_code absent;
  for (const Base& base : llm.family().bases) {
    const fs::path folder = base.files.find(base.config_file).value_or("").parent_path();
    for (const fs::path& part : {folder, folder / base.text_folder})
      std::ranges::for_each(fs::directory_iterator(part, absent), add);
  }
  std::ranges::for_each(fs::recursive_directory_iterator(saved, absent), add);
  for (const nn::Parameter& parameter : llm.model().parameters()) {
    if (fs::path(parameter.source.origin).is_absolute()) files.insert(parameter.source.origin);
  }
  return {files.begin(), files.end()};
}

bool has_own_head(const SpeechLlm& llm, const std::optional<SavedModel>& saved,
                  const lora::Config& adapters, comm::Job& job) {
  return job.leader_decides(
      [&] { return (!saved && llm.base_has_own_head()) || needs_untied_head(llm, adapters); });
}

data::Cleanup open_normaliser(const SpeechLlm& llm, const DecodeConfig& config, comm::Job& job) {
  data::Cleanup normalize = config.normalize;
  normalize.language = llm.prompt().languages().fallback();
  const bool needs_spellings = normalize.has(data::Cleanup::kWhisperEnglish);
  if (!needs_spellings && !config.spellings.text.empty())
    throw InputError("score.spellings needs whisper_english in score.normalize");
  if (!needs_spellings) return normalize;
  const std::string text =
      job.from_leader([&] { return dump_json(read_spellings(llm, config.spellings)); });
  const JsonObject file(Json::parse(text), "normalizer.json");
  data::Spellings spellings;
  for (const auto& entry : file.json().items())
    spellings[entry.key()] = file.get<std::string>(entry.key());
  normalize.spellings = std::make_shared<const data::Spellings>(std::move(spellings));
  return normalize;
}

ResolvedModel resolve_model(BoundConfig given, const Hardware& hardware, comm::Job& job) {
  RunConfig& config = given.config;
  Settings& settings = given.settings;
  std::optional<SavedModel> saved;
  if (!config.start.from.text.empty())
    saved = open_saved_model("model.from", config.start.from, settings, job);
  const Json stored_model = json_of_run(config.train, checkpoint::kModelFile, job);
  if (saved) take_stored_settings(*saved, inherited_settings(*saved, stored_model), settings);
  const bool learns_no_speech =
      config.augmentation.no_speech_share > 0 || config.data.read.index.manifest.allow_empty;
  if (learns_no_speech && !config.architecture.no_speech.has_value())
    config.architecture.no_speech = true;
  keep_commits_of_run(config, job);
  keep_defaults_of_run(config.train, settings, job);
  add_outside_adapters(saved, config.architecture, config.lora, job);
  auto llm =
      build_model(config.architecture, config.seed, config.train.zero.bucket(hardware.cuda), job);
  if (has_own_head(*llm, saved, config.lora, job) && should_untie(config, job)) {
    config.architecture.untie_head = true;
    llm =
        build_model(config.architecture, config.seed, config.train.zero.bucket(hardware.cuda), job);
  }
  const std::string& former_prompt = llm->family().former_prompt;
  const std::string stored_prompt = stored_model.value("/settings/model.prompt"_json_pointer, "");
  if (!settings.given("model.prompt") && !former_prompt.empty() && stored_prompt == former_prompt) {
    llm->try_to_ask("model.prompt", former_prompt);
    config.architecture = llm->architecture();
  }
  if (!settings.given("model.stop_token")) {
    keep_stop_token_of_run(*llm, stored_model);
    config.architecture = llm->architecture();
  }
  fetch_files_for_exports(*llm, job);
  config.data.read.index.manifest.cleanup.language = llm->prompt().languages().fallback();
  zero::Precision& precision = config.train.zero.precision;
  const bool is_automatic = precision == zero::Precision::automatic;
  precision = choose_precision(precision, hardware, llm->family().overflows_fp16,
                               is_automatic ? precision_of_run(config.train, job) : std::nullopt);
  if (hardware.cuda && !settings.given("data.workers")) {
    config.data.workers = hardware.gpu_workers();
    settings.leave_open("data.workers");
  }
  llm->long_form().check(config.decode);
  config.decode.normalize = open_normaliser(*llm, config.decode, job);
  config.family_options.refuse_all_but(llm->family().name);
  if (config.augmentation.frequency_masks > 0 && !llm->encoder().hears_spectrum())
    throw InputError("this encoder takes the waveform, so leave out augment.frequency_masks");
  job.read_once([&] { set_starting_point(*llm, saved, config.start, config.lora); });
  return {given, std::move(llm)};
}

}  // namespace shardvox::asr
