#include "workflows/train/invariants.h"

#include "engine/base/hash.h"

namespace shardvox::asr {
namespace {

std::string text_of(const Json& settings, const std::string& key) {
  return settings.contains(key) ? dump_json(settings.at(key)) : "";
}

void add_architecture(std::vector<train::Invariant>& invariants, const SpeechLlm& llm) {
  Architecture architecture = llm.architecture();
  if (architecture.untie_head == false) architecture.untie_head.reset();  // the same model
  Settings settings;
  architecture.describe(settings);
  const Json values = settings.to_json();
  const Json defaults = Architecture().to_json();
  for (const Settings::Key& key : settings.keys()) {
    if (key.effect != Effect::resolved) continue;
    invariants.push_back({.id = key.name,
                          .value = text_of(values, key.name),
                          .when_absent = text_of(defaults, key.name)});
  }
}

void add_adapters(std::vector<train::Invariant>& invariants, const lora::Specs& adapters) {
  for (const auto& [scope, spec] : adapters) {
    const std::map<std::string, std::string> values{
        {"lora.alpha", dump_json(spec.alpha)},
        {"lora.rslora", spec.rslora ? "true" : ""},
        {"lora.modules", spec.alphas.empty() ? "" : dump_json(spec.alphas)}};
    for (const auto& [key, value] : values) {
      invariants.push_back({.id = fmt::format("{}.{}", key, scope),
                            .label = fmt::format("{} in the {}", key, scope),
                            .value = value,
                            .is_fixed = true});  // another scale would change what they have learnt
    }
  }
}

/// A base may move; the checksum of its weights says whether it is the same.
void add_bases(std::vector<train::Invariant>& invariants, const SpeechLlm& llm,
               const Json& stored_model) {
  const Json stored = stored_model.value("bases", Json::object());
  for (const auto& [key, checksum] : llm.bases())
    invariants.push_back({.id = "base." + key,
                          .label = fmt::format("the base model ({})", key),
                          .value = checksum,
                          .when_absent = stored.value(key, checksum)});
}

/// The names of the files that a setting names, without their folders.
std::vector<std::string> file_names_in(const Json& setting) {
  std::vector<std::string> names;
  for (const Json& value : Json::array({setting}).flatten()) {
    if (value.is_string() && value.get_ref<const std::string&>().starts_with('/'))
      names.push_back(fs::path(value.get<std::string>()).filename());
  }
  return names;
}

/// An invariant for the content of the files that `keys` name. A checkpoint from before it has only
/// their paths, and passes if their names are the same.
train::Invariant for_files(train::Invariant invariant, std::initializer_list<const char*> keys,
                           const Json& stored_settings, const Json& settings) {
  const auto has_same_names = [&](const char* key) {
    return file_names_in(stored_settings.value(key, Json())) ==
           file_names_in(settings.value(key, Json()));
  };
  invariant.label += fmt::format(" ({})", fmt::join(keys, ", "));
  invariant.when_absent = std::ranges::all_of(keys, has_same_names) ? invariant.value : "other";
  return invariant;
}

std::string checksum_of_loaded_weights(const SpeechLlm& llm, comm::Job& job) {
  return job.from_leader([&] {
    Weights loaded;
    for (const nn::Parameter& parameter : llm.model().parameters()) {
      if (parameter.origin == nn::Parameter::Origin::loaded)
        loaded[parameter.name] = parameter.source;
    }
    return sample_checksum(loaded);
  });
}

std::string fingerprint_of_validation(const RunData& data) {
  std::string sets = "sets:";
  for (const DataSet& set : data.valid)
    sets += fmt::format(" {} {:x}", set.corpus.fingerprint(), set.corpus.totals().audio_checksum);
  return sets;
}

void add_files(std::vector<train::Invariant>& invariants, RunConfig config, const SpeechLlm& llm,
               const RunData& data, comm::Job& job) {
  Settings settings;
  config.describe(settings);
  const Json now = settings.to_json();
  const Json stored = data.stored_index.value("settings", Json::object());
  const auto add = [&](train::Invariant invariant, std::initializer_list<const char*> keys) {
    invariants.push_back(for_files(std::move(invariant), keys, stored, now));
  };
  const auto recordings = [&](const std::vector<fs::path>& paths) {
    return fingerprint_of_recordings(paths, config.data.read, job);
  };
  add({"start", "the starting weights", checksum_of_loaded_weights(llm, job)},
      {"model.from", "model.init", "lora.init_from"});
  add({"augment.noise", "the noise", recordings(config.augmentation.noise)}, {"augment.noise"});
  add({"augment.rooms", "the rooms", recordings(config.augmentation.rooms)}, {"augment.rooms"});
  add({.id = "data.valid",
       .label = "the validation data",
       .value = fingerprint_of_validation(data),
       .effect = Effect::validation},
      {"data.valid"});
}

train::Invariant training_data(const RunData& data) {
  train::Invariant invariant{.id = kTrainingDataId,
                             .label = "the training data (data.train)",
                             .value = data.train.corpus.fingerprint()};
  const std::set<std::string>& conversions = data.train.corpus.totals().parse_report.conversions;
  const bool is_from_before_them = !data.stored_model.contains("/history/overlapping"_json_pointer);
  if (is_from_before_them && !conversions.empty())
    invariant.label += fmt::format(", in which now {},", fmt::join(conversions, " and "));
  return invariant;
}

/// An invariant that a checkpoint which lacks it always passes.
train::Invariant newly_checked(std::string id, std::string label, const std::string& value) {
  return {.id = std::move(id), .label = std::move(label), .value = value, .when_absent = value};
}

}  // namespace

std::vector<train::Invariant> invariants_of(const RunConfig& config, const SpeechLlm& llm,
                                            const RunData& data, comm::Job& job) {
  const data::DataConfig& batches = config.data;
  const Json order{config.seed, batches.batch_size, batches.batch_seconds, batches.shuffle,
                   batches.length_window};
  std::vector<train::Invariant> invariants{
      training_data(data),
      newly_checked("data.audio", "the audio or the languages of data.train",
                    to_hex(data.train.corpus.totals().audio_checksum)),
      newly_checked("data.trust_manifest", "",
                    dump_json(batches.read.index.manifest.trust_manifest)),
      {.id = "data.order",
       .label =
           "the order of batches (seed, data.batch_size, batch_seconds, shuffle or length_window)",
       .value = dump_json(order)}};
  add_architecture(invariants, llm);
  add_bases(invariants, llm, data.stored_model);
  add_adapters(invariants, llm.adapters());
  add_files(invariants, config, llm, data, job);
  return invariants;
}

}  // namespace shardvox::asr
