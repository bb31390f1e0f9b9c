#include "models/llm_asr/starting_point.h"

#include "engine/base/log.h"
#include "engine/base/plural.h"
#include "engine/nn/linear.h"
#include "hub/torch_file.h"
#include "lora/adapter.h"
#include "lora/peft.h"
#include "models/llm_asr/init_files.h"

namespace shardvox::asr {
namespace {

using Origin = nn::Parameter::Origin;

void load_all(nn::Model& model, const Weights& weights) {
  const std::vector<std::string> unused = model.load(weights, Origin::loaded);
  if (unused.empty()) return;
  std::vector<std::string> names;
  for (const nn::Parameter& parameter : model.parameters()) names.push_back(parameter.name);
  throw InputError(
      "{} has tensors that match no parameter: {}. The nearest name to the first is {}. In "
      "model.init, scope_map renames tensors and excludes skips them",
      weights.at(unused.front()).origin, list_some(unused, 4), nearest(unused.front(), names));
}

lora::PeftAdapter read_adapter(const SpeechLlm& llm, const fs::path& folder) {
  fs::path file = folder / "adapter_model.safetensors";
  if (!fs::exists(file)) file.replace_extension(".bin");
  if (!fs::exists(file))
    throw InputError(
        "lora.init_from: {} has no adapter_model.safetensors or adapter_model.bin; give the folder "
        "that PEFT's save_pretrained() wrote",
        folder.string());
  return lora::read_peft(file, hub::read_weight_file(file), llm.adapter_targets(),
                         [&](const std::string& name) { return own_name(llm, name); });
}

/// Such as the decoder of a Whisper that only gives its encoder.
void log_unused_tensors(const Base& base) {
  std::vector<std::string> unused;
  for (const auto& [name, weight] : base.stored) {
    if (base.layout.naming.own_names(name).empty()) unused.push_back(name);
  }
  if (!unused.empty())
    log::info("{}: {} no place in this model: {}", base.key,
              count_of(unused.size(), "of its tensors has", "of its tensors have"),
              list_some(unused, 2));
}

void freeze(nn::Model& model, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    nn::require_match(model, "model.freeze", pattern);
    const bool names_adapters = pattern.find("lora_") != std::string::npos;
    for (nn::Parameter& parameter : model.parameters()) {
      if (nn::matches(pattern, parameter.name) && (!parameter.adapter || names_adapters))
        parameter.trainable = false;
    }
  }
}

void train_adapters(nn::Model& model, const lora::Specs& specs, const lora::Config& config) {
  bool biases = false;
  for (nn::Parameter& parameter : model.parameters()) {
    if (parameter.name.ends_with(lora::kUp)) parameter.lr_factor = config.lr_ratio.value_or(1);
    if (!lora::trains_bias(specs, parameter.name)) continue;
    parameter.trainable = true;
    biases = true;
  }
  if (!biases && !specs.empty() && config.bias.value_or("none") != "none")
    throw InputError("lora.bias = {}, but those layers have no biases; leave it out", *config.bias);
}

void quantise(nn::Model& model, const std::string& code) {
  if (code == "none") return;
  for (nn::Parameter* weight : quantisable_weights(model)) {
    if (weight->trainable)
      throw InputError(
          "model.quantize needs a frozen decoder, and {} trains. Add it to model.freeze, or set "
          "model.quantize=none",
          weight->name);
    weight->code = code == "nf4" ? kernels::Code::nf4 : kernels::Code::int8;
  }
}

/// Whether no base holds the projector, and nothing has been loaded into it.
bool has_new_projector(const SpeechLlm& llm) {
  const auto was_loaded = [](const nn::Parameter& parameter) {
    return parameter.origin != Origin::initial && nn::matches("projector", parameter.name);
  };
  return llm.family().base_of("projector") == nullptr &&
         std::ranges::none_of(llm.model().parameters(), was_loaded);
}

void check_complete(const SpeechLlm& llm, const std::vector<std::string>& allowed) {
  const nn::Model& model = llm.model();
  const bool projector_is_new = has_new_projector(llm);
  for (const std::string& pattern : allowed)
    nn::require_match(model, "model.allow_missing", pattern);
  std::vector<std::string> missing;
  std::vector<std::string> random;
  for (const nn::Parameter& parameter : model.parameters()) {
    const auto covers = [&](const std::string& pattern) {
      return nn::matches(pattern, parameter.name);
    };
    // A new projector is random by design, but one that is also frozen could never be of use.
    const bool is_new = projector_is_new && covers("projector") && parameter.trainable;
    if (parameter.origin != Origin::initial || parameter.first > 0 || parameter.adapter) continue;
    if (is_new || std::ranges::any_of(allowed, covers)) {
      random.push_back(parameter.name);
    } else {
      missing.push_back(parameter.name);
    }
  }
  if (missing.empty()) {
    if (!random.empty())
      log::info("{} at random: {}", count_of(random.size(), "tensor starts", "tensors start"),
                list_some(random, 4));
    return;
  }
  for (const Base& base : llm.family().bases) {
    if (base.stored.empty())
      throw InputError(
          "there is no {}/{}, nor an index of shards; fetch or copy the model again. For random "
          "weights, set model.allow_missing",
          base.files.pinned().text, base.layout.weight_file);
  }
  throw InputError(
      "no file has these weights, so they would be random: {}. Give them with model.init, or list "
      "them in model.allow_missing",
      list_some(missing, 4));
}

}  // namespace

bool needs_untied_head(const SpeechLlm& llm, const lora::Config& adapters) {
  return std::ranges::any_of(adapters.init_from, [&](const fs::path& folder) {
    return llm.decoder().tables().would_split(read_adapter(llm, folder).weights);
  });
}

std::vector<nn::Parameter*> quantisable_weights(nn::Model& model) {
  std::vector<nn::Parameter*> weights;
  for (const auto& linear : model.linears()) {
    for (nn::Parameter* weight : linear->weights()) {
      if (nn::matches("decoder", weight->name)) weights.push_back(weight);
    }
  }
  return weights;
}

void set_starting_point(SpeechLlm& llm, const std::optional<SavedModel>& saved,
                        const StartConfig& config, const lora::Config& adapters,
                        Activity& activity) {
  const lora::Targets targets = llm.adapter_targets();
  lora::Specs specs = saved ? saved->description.adapters : lora::Specs();
  for (const Base& base : llm.family().bases) log_unused_tensors(base);
  std::vector<Weights> layers;
  if (saved) {
    layers.push_back(saved->weights);
    // Where it trained one table, that was its output layer too.
    if (!saved->description.settings.value("model.untie_head", false))
      llm.decoder().tables().add_untied_head(layers.back());
    for (const auto& [key, sum] : llm.bases()) {
      if (!llm.architecture().shapes_only && saved->description.bases.contains(key) &&
          saved->description.bases.at(key) != sum)
        log::warn("the weights of {} are not those that this model was trained on", key);
    }
  }
  for (const InitFile& file : config.init) layers.push_back(read_init_file(llm, file, activity));
  for (const fs::path& folder : adapters.init_from) {
    const lora::PeftAdapter adapter = read_adapter(llm, folder);
    for (const auto& [scope, spec] : adapter.specs) {
      if (!specs.emplace(scope, spec).second)
        throw InputError(
            "lora.init_from: the {} has an adapter already, so {} cannot be added; keep one of "
            "them",
            scope, folder.string());
    }
    layers.push_back(llm.decoder().tidy(adapter.weights));
  }
  llm.add_adapters(lora::plan(adapters, targets, std::move(specs)));

  nn::Model& model = llm.model();
  for (const Weights& weights : layers) load_all(model, weights);
  apply_initializer(model, config.initializer);
  freeze(model, config.freeze);
  train_adapters(model, llm.adapters(), adapters);
  quantise(model, llm.architecture().quantize.value_or("none"));
  check_complete(llm, config.allow_missing);
}

}  // namespace shardvox::asr
