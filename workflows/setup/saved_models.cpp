#include "workflows/setup/saved_models.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/outputs/gate.h"
#include "engine/checkpoint/checkpoint.h"
#include "hub/other_runtimes.h"
#include "lora/peft_config.h"
#include "models/llm_asr/families/registry.h"
#include "models/llm_asr/weights/outside_adapters.h"

namespace shardvox::asr {
namespace {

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
  const bool is_on_one_hub_page =
      hub::is_on_hub(a) && hub::is_on_hub(b) && base_name(a) == base_name(b);
  return a == b || is_on_one_hub_page || fs::equivalent(a.text, b.text, missing);
}

void take_as_pretrained(const std::string& key, const Location& location, Settings& settings) {
  settings.read_defaults({{{"model.pretrained", location.text}}, key, {}});
  const Location used{settings.to_json().at("model.pretrained")};
  if (!is_same_model(used, location))
    throw InputError(
        "{} is a whole pretrained model, and model.pretrained names another, {}. Name only the "
        "one that you mean",
        key, used.text);
}

/// Fetches what makes a hub's model an export of ours, and returns its folder; empty if it is none.
fs::path fetch_export(const hub::Repository& files) {
  const fs::path own(kExportFolder);
  const std::optional<fs::path> described = files.find(own / checkpoint::kModelFile);
  if (!described) return {};
  const Description description = Description::read(described->parent_path());
  const auto fetch_adapter = [&](const fs::path& folder) {
    if (files.find(folder / lora::kPeftConfigFile))
      files.find(folder / "adapter_model.safetensors");
  };
  files.find(own / "model.safetensors");
  fetch_adapter("");
  for (const auto& [scope, spec] : description.adapters) {
    fetch_adapter(own / adapter_folder(scope));
    fetch_adapter(scope);
  }
  for (const std::string scope : {"encoder", "decoder"}) {
    if (description.settings.value("model." + scope, "") != "../" + scope) continue;
    files.find(scope + "/model.safetensors");
    for (const char* name : side_file_names()) files.find(fs::path(scope) / name);
  }
  return described->parent_path().parent_path();
}

/// Rank 0 asks the hub. It returns `location` at the commit that it found, if `is_wanted` holds.
std::optional<Location> pinned_if(const std::string& key, const Location& location, comm::Job& job,
                                  const std::function<bool(const hub::Repository&)>& is_wanted) {
  const std::string pinned = job.from_leader([&] {
    const hub::Repository files(key, location, /*shapes_only=*/true);
    return is_wanted(files) ? files.pinned().text : "";
  });
  return pinned.empty() ? std::nullopt : std::optional(Location{pinned});
}

/// The adapters that transformers would load win over the copies that make an export a MODEL.
void yield_to_changed_adapters(const fs::path& export_folder, SavedModel& saved) {
  saved.changed_adapters = changed_adapters(export_folder);
  if (saved.changed_adapters.empty()) return;
  log::info("the adapter in {} has changed since it was exported, and is used as it now is",
            export_folder.string());
  std::erase_if(saved.weights,
                [](const auto& entry) { return entry.first.find(".lora_") != std::string::npos; });
  saved.description.adapters.clear();
  saved.description.starting_files.clear();
  saved.description.history.erase("scores");
}

SavedModel read_saved_model(const fs::path& folder, comm::Job& job) {
  SavedModel saved{.folder = folder};
  job.read_once([&] { saved.description = Description::read(folder); });
  const bool is_checkpoint = fs::exists(folder / checkpoint::kIndexFile);
  if (is_checkpoint) require_sound(folder, job);
  job.read_once([&] {
    saved.weights = is_checkpoint ? checkpoint::Checkpoint(folder).read(checkpoint::kWeight)
                                  : read_model_weights(folder, saved.description);
    if (folder.filename() == kExportFolder) yield_to_changed_adapters(folder.parent_path(), saved);
  });
  return saved;
}

std::optional<SavedModel> open_on_hub(const std::string& key, const Location& location,
                                      comm::Job& job) {
  const std::optional<Location> pinned =
      pinned_if(key, location, job,
                [](const hub::Repository& files) { return !fetch_export(files).empty(); });
  if (!pinned) return std::nullopt;
  fs::path folder;
  job.leader_first([&] { folder = fetch_export({key, *pinned, /*shapes_only=*/false}); });
  SavedModel saved = read_saved_model(folder / kExportFolder, job);
  Json& settings = saved.description.settings;
  const bool is_own_base = settings.value("model.pretrained", "") == "../";
  if (is_own_base) settings["model.pretrained"] = pinned->text;
  return saved;
}

std::optional<SavedModel> open_in_folder(const std::string& key, const Location& location,
                                         comm::Job& job) {
  const fs::path given = hub::local_copy(key, location);
  if (const fs::path described = Description::find(given); !described.empty())
    return read_saved_model(described, job);
  hub::refuse_converted_model(key, given);
  // Opening a single file as a pretrained model gives the advice for that.
  if (fs::is_regular_file(given) || holds_pretrained_model(given) ||
      fs::exists(given / lora::kPeftConfigFile))
    return std::nullopt;
  return read_saved_model(given, job);  // which says what it lacks
}

}  // namespace

std::optional<SavedModel> open_saved_model(const std::string& key, const Location& location,
                                           Settings& settings, comm::Job& job) {
  heartbeat("opening " + location.text);
  std::optional<SavedModel> saved = hub::is_on_hub(location) ? open_on_hub(key, location, job)
                                                             : open_in_folder(key, location, job);
  if (!saved) take_as_pretrained(key, location, settings);
  return saved;
}

void take_stored_settings(const SavedModel& saved, Json values, Settings& settings) {
  if (settings.given("score.normalize")) values.erase("score.spellings");  // they were for another
  settings.read_defaults({values, (saved.folder / checkpoint::kModelFile).string(), saved.folder});
}

void add_outside_adapters(const std::optional<SavedModel>& saved, Architecture& architecture,
                          lora::Config& adapters, comm::Job& job) {
  const auto add = [&](const fs::path& folder) {
    const auto is_same = [&](const fs::path& other) {
      return without_links(other) == without_links(folder);
    };
    if (std::ranges::none_of(adapters.init_from, is_same)) adapters.init_from.push_back(folder);
  };
  if (saved) {
    std::ranges::for_each(saved->changed_adapters, add);
    return;  // it holds any adapter that its bases had
  }
  for (const auto& [key, setting] : kBases) {
    Location& location = architecture.*setting;
    if (location.text.empty()) continue;
    const std::optional<Location> pinned = pinned_if(
        key, location, job,
        [](const hub::Repository& files) { return files.find(lora::kPeftConfigFile).has_value(); });
    if (!pinned) continue;
    std::optional<AdaptedModel> adapted;
    job.leader_first(
        [&] { adapted = find_adapted_model(key, {key, *pinned, architecture.shapes_only}); });
    log::info("{}: applying the PEFT adapter in {} to {}", key, location.text, adapted->base.text);
    location = adapted->base;
    add(adapted->adapter);
  }
}

}  // namespace shardvox::asr
