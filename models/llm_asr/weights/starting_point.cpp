#include "models/llm_asr/weights/starting_point.h"

#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/nn/linear.h"
#include "formats/pytorch/torch_file.h"
#include "lora/adapter.h"
#include "lora/merge.h"
#include "lora/peft.h"
#include "models/llm_asr/weights/init_files.h"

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
  return lora::read_peft(file, formats::read_weight_file(file), llm.adapter_targets(),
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

/// As it would be stored in a `Narrow` type.
template <class Narrow>
Weights rounded(Weights weights) {
  for (auto& [name, weight] : weights) {
    weight.read = [read = weight.read](int64_t first, std::span<float> to) {
      read(first, to);
      for (float& value : to) value = static_cast<float>(Narrow(value));
    };
  }
  return weights;
}

/// Whether `saved` gives the same model on this base as on the one that it was trained on.
bool suits(const SpeechLlm& llm, const Base& base, const SavedModel& saved) {
  const auto recorded = saved.description.bases.find(base.key);
  if (recorded == saved.description.bases.end()) return true;
  const std::string& checksum = recorded->second;
  if (llm.bases().at(base.key) == checksum) return true;

  // The checksum counts an untied output layer as a tensor of the base.
  Weights weights = llm.weights_of(base);
  if (saved.description.settings.value("model.untie_head", false)) {
    llm.decoder().add_tied_head(weights);
  } else if (llm.decoder().tables().was_untied()) {
    weights.erase(TokenTables::kHead);
  }
  const auto is_replaced = [&](const auto& entry) { return saved.weights.contains(entry.first); };
  return std::ranges::all_of(weights, is_replaced) || sample_checksum(weights) == checksum ||
         sample_checksum(rounded<at::BFloat16>(weights)) == checksum ||
         sample_checksum(rounded<at::Half>(weights)) == checksum;
}

void check_bases(const SpeechLlm& llm, const SavedModel& saved) {
  for (const Base& base : llm.family().bases) {
    if (suits(llm, base, saved)) continue;
    throw InputError(
        "the weights of {0} are not those that this model was trained on: {1} has changed, or is "
        "another model. Set {0} to the right one, or set model.allow_other_base=true",
        base.key, base.files.pinned().text);
  }
}

StartingWeights weights_of_saved_model(const SpeechLlm& llm, const SavedModel& saved) {
  StartingWeights start{"model.from", saved.weights, saved.description.adapters};
  // Where it trained one table, that was its output layer too.
  if (!saved.description.settings.value("model.untie_head", false))
    llm.decoder().tables().add_untied_head(start.weights);
  return start;
}

/// The adapters of lora.init_from, less any that the model has started from. Adds them to `specs`.
std::vector<StartingWeights> read_adapters(const SpeechLlm& llm, const lora::Config& config,
                                           lora::Specs& specs) {
  std::vector<StartingWeights> all;
  for (const fs::path& folder : config.init_from) {
    lora::PeftAdapter adapter = read_adapter(llm, folder);
    const Weights weights = llm.decoder().tidy(adapter.weights);
    if (has_started_from(llm, weights)) {
      log::info("lora.init_from: model.from started from {}, so it is not loaded again",
                folder.string());
      continue;
    }
    for (auto& [scope, spec] : adapter.specs) {
      // A tied output layer goes by the embedding's name.
      Weights whole;
      for (const std::string& name : spec.trained_whole) whole[name] = adapter.weights.at(name);
      spec.trained_whole.clear();
      for (const auto& entry : llm.decoder().tidy(whole)) spec.trained_whole.insert(entry.first);
      if (!specs.emplace(scope, spec).second)
        throw InputError(
            "lora.init_from: the {} has an adapter already, so {} cannot be added; keep one of "
            "them",
            scope, folder.string());
    }
    all.push_back({folder.string(), weights, adapter.specs});
  }
  return all;
}

bool has_factors(const Weights& weights) {
  return std::ranges::any_of(weights,
                             [](const auto& entry) { return entry.first.ends_with(lora::kUp); });
}

/// A checkpoint with trained adapters is later than the adapters that its run began from.
void drop_superseded(std::vector<StartingWeights>& adapters, const StartingWeights& file) {
  if (!has_factors(file.weights)) return;
  for (StartingWeights& adapter : adapters)
    std::erase_if(adapter.weights,
                  [&](const auto& entry) { return file.weights.contains(entry.first); });
}

/// Throws InputError where a file's factors, or their moments, may be for another scale than
/// `planned` gives them. `existing` are the adapters as they were before the config changed them.
void check_scales(const StartingWeights& file, const lora::Specs& existing,
                  const lora::Specs& planned) {
  const bool is_recorded = !file.adapters.empty();
  if (is_recorded && !file.has_optimizer) return;
  const lora::Specs& trained = is_recorded ? file.adapters : existing;
  for (const std::string& layer : lora::layers_with_other_scale(trained, planned)) {
    if (!file.weights.contains(layer + lora::kUp)) continue;
    const lora::Spec& spec = trained.at(lora::scope_of(layer));
    throw InputError(
        "model.init: {} goes on with the adapter on {}, whose alpha is {} and rank {}, and the "
        "config gives it another scale. Leave out lora.alpha, lora.rslora and lora.modules",
        file.name, layer, spec.alpha_of(layer), spec.rank_of(layer));
  }
}

/// Trained factors need no start from PiSSA or LoRA-GA, so nothing is subtracted from them.
void cancel_starts(StartingWeights& file, const lora::Specs& planned) {
  Weights& weights = file.weights;
  for (const auto& [scope, spec] : planned) {
    if (!spec.subtracts()) continue;
    for (const std::string& layer : spec.modules) {
      const auto down = weights.find(layer + lora::kDown);
      const auto up = weights.find(layer + lora::kUp);
      if (down == weights.end() || up == weights.end()) continue;
      if (weights.contains(layer + lora::kFirstUp)) continue;
      // PEFT subtracts the start from the base's weight, so only that weight shows whether it did.
      if (file.adapters.empty() && !weights.contains(layer + ".weight"))
        throw InputError(
            "lora.init = {} starts new adapters, and {} has a trained one for {} without the "
            "weight under it. If it was trained on the base as that is, leave out lora.init; if "
            "not, convert it to a plain LoRA adapter with PEFT",
            spec.init, file.name, layer);
      weights[layer + lora::kFirstDown] = constant_weight(down->second.shape, 0);
      weights[layer + lora::kFirstUp] = constant_weight(up->second.shape, 0);
    }
  }
}

void log_scales(const StartingWeights& start, const lora::Specs& planned) {
  const std::size_t count = lora::layers_with_other_scale(start.adapters, planned).size();
  if (count > 0)
    log::info(
        "the config gives {} of {} another scale, so lora_B is adjusted to keep what was learnt",
        count_of(count, "adapter"), start.name);
}

/// Adds the adapters, and returns what to load, in order.
std::vector<StartingWeights> gather_weights(SpeechLlm& llm, const std::optional<SavedModel>& saved,
                                            const StartConfig& config,
                                            const lora::Config& adapters) {
  std::vector<StartingWeights> all;
  lora::Specs existing;
  if (saved) {
    all.push_back(weights_of_saved_model(llm, *saved));
    existing = saved->description.adapters;
    for (const std::string& checksum : saved->description.starting_files)
      llm.add_starting_file(checksum);
  }
  std::vector<StartingWeights> files = read_init_files(llm, config.init);
  std::vector<StartingWeights> folders = read_adapters(llm, adapters, existing);
  for (const StartingWeights& folder : folders)
    llm.add_starting_file(sample_checksum(folder.weights));
  for (const StartingWeights& file : files) {
    llm.add_starting_file(sample_checksum(file.weights));
    drop_superseded(folders, file);
    for (const auto& [scope, spec] : file.adapters) {
      lora::Spec& own = existing.emplace(scope, spec).first->second;
      own.modules.insert(spec.modules.begin(), spec.modules.end());
    }
  }

  llm.add_adapters(lora::plan(adapters, llm.adapter_targets(), existing));
  for (StartingWeights& file : files) {
    check_scales(file, existing, llm.adapters());
    cancel_starts(file, llm.adapters());
  }
  std::ranges::move(files, std::back_inserter(all));
  std::ranges::move(folders, std::back_inserter(all));
  for (StartingWeights& start : all) {
    log_scales(start, llm.adapters());
    lora::keep_updates(start.adapters, llm.adapters(), start.weights);
  }
  return all;
}

std::set<std::string> trained_whole(const lora::Specs& specs) {
  std::set<std::string> names;
  for (const auto& [scope, spec] : specs)
    names.insert(spec.trained_whole.begin(), spec.trained_whole.end());
  return names;
}

/// What trains with the adapters is exempt from a pattern that freezes the pretrained model as
/// such.
void freeze(nn::Model& model, const std::vector<std::string>& patterns,
            const std::set<std::string>& whole) {
  for (const std::string& pattern : patterns) {
    nn::require_match(model, "model.freeze", pattern);
    const bool names_adapters = pattern.find("lora_") != std::string::npos;
    const bool is_broad = nn::matches(pattern, "encoder") || nn::matches(pattern, "decoder");
    for (nn::Parameter& parameter : model.parameters()) {
      const bool is_exempt =
          parameter.adapter ? !names_adapters : is_broad && whole.contains(parameter.name);
      if (nn::matches(pattern, parameter.name) && !is_exempt) parameter.trainable = false;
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

void quantise(nn::Model& model, kernels::Quantisation quantisation,
              const std::set<std::string>& whole) {
  if (quantisation == kernels::Quantisation::none) return;
  for (nn::Parameter* weight : quantisable_weights(model)) {
    if (whole.contains(weight->name)) continue;
    if (weight->trainable)
      throw InputError(
          "model.quantize needs a frozen decoder, and {} trains. Add it to model.freeze, or set "
          "model.quantize=none",
          weight->name);
    weight->quantisation = quantisation;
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
    const bool is_later_slice = parameter.first > 0;  // a sliced tensor is listed once
    if (parameter.origin != Origin::initial || is_later_slice || parameter.adapter) continue;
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
  const TokenTables& tables = llm.decoder().tables();
  return std::ranges::any_of(adapters.init_from, [&](const fs::path& folder) {
    const lora::PeftAdapter adapter = read_adapter(llm, folder);
    if (adapter.ties_tables) return false;
    // PEFT trains a copy of each table, so two that are equal now would part.
    const auto splits_alone = [&](const std::string& name) {
      return tables.would_split({{name, adapter.weights.at(name)}});
    };
    return tables.would_split(adapter.weights) ||
           std::ranges::any_of(trained_whole(adapter.specs), splits_alone);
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
                        const StartConfig& config, const lora::Config& adapters) {
  for (const Base& base : llm.family().bases) log_unused_tensors(base);
  if (saved && !config.allow_other_base && !llm.architecture().shapes_only)
    check_bases(llm, *saved);

  nn::Model& model = llm.model();
  for (const StartingWeights& start : gather_weights(llm, saved, config, adapters))
    load_all(model, start.weights);
  apply_initializer(model, config.initializer);
  const std::set<std::string> whole = trained_whole(llm.adapters());
  freeze(model, config.freeze, whole);
  train_adapters(model, llm.adapters(), adapters);
  quantise(model, llm.architecture().quantisation(), whole);
  check_complete(llm, config.allow_missing);
}

}  // namespace shardvox::asr
