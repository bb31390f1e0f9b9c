#include "workflows/setup/open_model.h"

#include <ranges>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/outputs/receipts.h"
#include "engine/checkpoint/checkpoint.h"
#include "models/llm_asr/families/registry.h"
#include "workflows/setup/precision.h"
#include "workflows/setup/stored_run.h"

namespace shardvox::asr {
namespace {

using hub::is_on_hub;

constexpr std::array<std::pair<const char*, Location Architecture::*>, 3> kBases{
    {{"model.pretrained", &Architecture::pretrained},
     {"model.encoder", &Architecture::encoder},
     {"model.decoder", &Architecture::decoder}}};

/// The model's file has the architecture's keys, and the index has all.
Json settings_of_run(const train::Config& config, comm::Job& job,
                     const char* file = checkpoint::kModelFile) {
  return json_of_run(config, file, job).value("settings", Json::object());
}

std::optional<zero::Precision> precision_of_run(const train::Config& config, comm::Job& job) {
  constexpr const char* kKey = "train.precision";
  const Json before = settings_of_run(config, job, checkpoint::kIndexFile);
  if (!before.contains(kKey)) return std::nullopt;
  zero::Config stored;
  Settings settings;
  stored.describe_precision(settings);
  settings.read_table({{{kKey, before.at(kKey)}}, checkpoint::kIndexFile, {}});
  return stored.precision;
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

/// For an adapter that has its own table. The user's setting wins, and a run stays as it began.
bool should_untie(const RunConfig& config, comm::Job& job) {
  const Json before = settings_of_run(config.train, job);
  const bool began_tied = !before.empty() && !before.value("model.untie_head", false);
  if (config.architecture.untie_head.value_or(!began_tied)) {
    log::info("lora.init_from has its own output layer or embedding, so the two are untied");
    return true;
  }
  log::warn(
      "lora.init_from has its own output layer or embedding, but this run has one table for both, "
      "so its logits are not PEFT's. For those, start a run with model.untie_head=true");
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

void require_sound(const fs::path& folder, comm::Job& job) {
  job.read_once([&] {
    const std::string damage = checkpoint::find_damage(folder, job.rank(), job.size());
    if (!damage.empty())
      throw InputError("{} is damaged: {}. Use another checkpoint", folder.string(), damage);
  });
  job.barrier();
}

/// A run's resolved config names a hub model with its commit.
bool is_same_model(const Location& a, const Location& b) {
  std::error_code missing;
  const bool is_on_one_hub_page = is_on_hub(a) && is_on_hub(b) && base_name(a) == base_name(b);
  return a == b || is_on_one_hub_page || fs::equivalent(a.text, b.text, missing);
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

std::optional<SavedModel> open_saved_model(const std::string& key, const Location& location,
                                           Settings& settings, comm::Job& job) {
  const fs::path given =
      is_on_hub(location) ? fs::path(location.text) : hub::local_copy(key, location);
  heartbeat("opening " + location.text);
  const fs::path described = Description::find(given);
  // Opening a single file as a pretrained model gives the advice for that.
  if (is_on_hub(location) || fs::is_regular_file(given) ||
      (described.empty() && holds_pretrained_model(given))) {
    settings.read_defaults({{{"model.pretrained", location.text}}, key, {}});
    const Location used{settings.to_json().at("model.pretrained")};
    if (!is_same_model(used, location))
      throw InputError(
          "{} is a whole pretrained model, and model.pretrained names another, {}. Name only the "
          "one that you mean",
          key, used.text);
    return std::nullopt;
  }
  const fs::path folder = described.empty() ? given : described;
  SavedModel saved{.folder = folder};
  job.read_once([&] { saved.description = Description::read(folder); });
  const bool is_checkpoint = fs::exists(folder / checkpoint::kIndexFile);
  if (is_checkpoint) require_sound(folder, job);
  job.read_once([&] {
    saved.weights = is_checkpoint ? checkpoint::Checkpoint(folder).read(checkpoint::kWeight)
                                  : read_model_weights(folder, saved.description);
  });
  settings.read_defaults(
      {saved.description.settings, (folder / checkpoint::kModelFile).string(), folder});
  return saved;
}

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

void prepare_decoding(const SpeechLlm& llm, DecodeConfig& config, comm::Job& job) {
  llm.long_form().check(config);
  const bool needs_spellings = config.normalize.has(data::Cleanup::kWhisperEnglish);
  if (!needs_spellings && !config.spellings.text.empty())
    throw InputError("score.spellings needs whisper_english in score.normalize");
  if (!needs_spellings) return;
  const std::string text =
      job.from_leader([&] { return dump_json(read_spellings(llm, config.spellings)); });
  const JsonObject file(Json::parse(text), "normalizer.json");
  data::Spellings spellings;
  for (const auto& entry : file.json().items())
    spellings[entry.key()] = file.get<std::string>(entry.key());
  config.normalize.spellings = std::make_shared<const data::Spellings>(std::move(spellings));
}

ResolvedModel resolve_model(BoundConfig given, const Hardware& hardware, comm::Job& job) {
  RunConfig& config = given.config;
  Settings& settings = given.settings;
  std::optional<SavedModel> saved;
  if (!config.start.from.text.empty())
    saved = open_saved_model("model.from", config.start.from, settings, job);
  const bool learns_no_speech =
      config.augmentation.no_speech_share > 0 || config.data.read.index.manifest.allow_empty;
  if (learns_no_speech && !config.architecture.no_speech.has_value())
    config.architecture.no_speech = true;
  keep_commits_of_run(config, job);
  auto llm =
      build_model(config.architecture, config.seed, config.train.zero.bucket(hardware.cuda), job);
  if (job.leader_decides([&] { return needs_untied_head(*llm, config.lora); }) &&
      should_untie(config, job)) {
    config.architecture.untie_head = true;
    llm =
        build_model(config.architecture, config.seed, config.train.zero.bucket(hardware.cuda), job);
  }
  zero::Precision& precision = config.train.zero.precision;
  const bool is_automatic = precision == zero::Precision::automatic;
  precision = choose_precision(precision, hardware, llm->family().overflows_fp16,
                               is_automatic ? precision_of_run(config.train, job) : std::nullopt);
  if (hardware.cuda && !settings.given("data.workers")) {
    config.data.workers = hardware.gpu_workers();
    settings.leave_open("data.workers");
  }
  prepare_decoding(*llm, config.decode, job);
  config.family_options.refuse_all_but(llm->family().name);
  if (config.augmentation.frequency_masks > 0 && !llm->encoder().hears_spectrum())
    throw InputError("this encoder takes the waveform, so leave out augment.frequency_masks");
  job.read_once([&] { set_starting_point(*llm, saved, config.start, config.lora); });
  return {given, std::move(llm)};
}

}  // namespace shardvox::asr
