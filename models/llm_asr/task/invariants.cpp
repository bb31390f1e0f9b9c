#include "models/llm_asr/task/invariants.h"

namespace shardvox::asr {
namespace {

/// For one that older checkpoints store under its label.
train::Invariant labelled(std::string id, const std::string& label, std::string value) {
  return {.id = std::move(id), .label = label, .value = std::move(value), .former_id = label};
}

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
    // A base may move; the checksum of its weights says whether it is the same.
    if (llm.bases().contains(key.name)) continue;
    if (key.name == "model.no_speech") continue;  // it follows augmentation, which may change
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
      invariants.push_back(labelled(fmt::format("{}.{}", key, scope),
                                    fmt::format("{} in the {}", key, scope), value));
    }
  }
}

}  // namespace

std::vector<train::Invariant> invariants_of(const RunConfig& config, const SpeechLlm& llm,
                                            const data::Corpus& corpus) {
  const data::DataConfig& data = config.data;
  const Json order{config.seed, data.batch_size, data.batch_seconds, data.shuffle,
                   data.length_window};
  std::vector<train::Invariant> invariants{
      labelled("data.train", "the training data (data.train)", corpus.fingerprint()),
      labelled(
          "data.order",
          "the order of batches (seed, data.batch_size, batch_seconds, shuffle or length_window)",
          dump_json(order))};
  add_architecture(invariants, llm);
  add_adapters(invariants, llm.adapters());
  return invariants;
}

}  // namespace shardvox::asr
