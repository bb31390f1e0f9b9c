#pragma once

#include "kernels/quantise.h"
#include "models/llm_asr/family_options.h"

namespace shardvox::asr {

/// What a model is. It is stored with the model, and `model.from` restores it.
struct Architecture {
  Location pretrained;
  Location encoder;
  Location decoder;
  std::string prompt;
  std::string stop_token;
  std::optional<std::string> language;
  std::optional<std::vector<std::string>> new_languages;
  Choice<kernels::Quantisation> quantize{{"none", "int8", "nf4"}};
  std::optional<bool> no_speech;
  std::optional<bool> untie_head;
  FamilyOptions family_options = FamilyOptions::of_models();
  bool shapes_only = false;  ///< no setting: a plan needs no weight's values, so none is downloaded

  kernels::Quantisation quantisation() const {
    return quantize.value.value_or(kernels::Quantisation::none);
  }
  bool is_quantised() const { return quantisation() != kernels::Quantisation::none; }

  void describe(Settings& settings);
  /// Every key that has a value.
  Json to_json() const;
};

/// Starts of names in a file, each with the start that it stands for in the model.
struct ScopeMap {
  std::vector<std::string> pairs;
};

/// A table, a list of pairs, or FunASR's flat list or string with commas.
inline void read_setting(const Given& given, ScopeMap& field) {
  field.pairs.clear();
  const auto add = [&](const Json& value) {
    std::vector<std::string> words;
    shardvox::read_setting(given.with(value), words);
    for (const std::string& word : words) {
      for (std::size_t at = 0; at <= word.size();) {
        const std::size_t end = std::min(word.find(',', at), word.size());
        const std::string start = word.substr(at, end - at);
        field.pairs.push_back(start == "None" || start == "none" ? "" : start);
        at = end + 1;
      }
    }
  };
  for (const auto& item : given.value.items()) {
    if (given.value.is_object()) add(item.key());
    add(item.value());
  }
  if (field.pairs.size() % 2 != 0)
    given.refuse("pairs of a prefix in the file and one in the model");
}

inline Json write_setting(const ScopeMap& field) {
  return field.pairs;
}

/// A file of weights to load over the base.
struct InitFile {
  Location path;
  ScopeMap scope_map;
  std::vector<std::string> excludes;
  std::optional<bool> optimizer;

  void describe(Settings& settings) {
    settings.add("path", path, "A file or a DeepSpeed checkpoint, here or on an rclone remote.");
    settings.add("scope_map", scope_map, "Prefixes in the file, each with one in the model.");
    settings.add("excludes", excludes, "Prefixes or patterns, after `scope_map`, to leave alone.");
    settings.add("optimizer", optimizer, "Go on from a checkpoint's step, with its Adam moments.");
  }
};

/// Where a run's weights start from, and which of them train.
struct StartConfig {
  Location from;
  std::vector<InitFile> init;
  std::vector<std::string> freeze{"encoder", "decoder"};
  std::vector<std::string> allow_missing;
  std::string initializer = "pytorch";
  bool allow_other_base = false;

  /// The key that every command takes which opens a MODEL.
  void describe_base_check(Settings& settings) {
    settings.add("model.allow_other_base", allow_other_base,
                 "Use a MODEL on base weights other than those that it was trained on.");
  }

  void describe(Settings& settings) {
    settings.add("model.from", from,
                 "A MODEL to start from, with its architecture, prompt, weights and adapters, and "
                 "a fresh optimizer.");
    settings.add(
        "model.init", init,
        "Safetensors or PyTorch files, or DeepSpeed checkpoints, to load over the base, as "
        "tables of `path`, `scope_map`, `excludes` and `optimizer`.");
    settings
        .add("model.initializer", initializer,
             "How the matrices that no file has are initialised. All but `pytorch` start biases "
             "at zero, as FunASR does.")
        .one_of(
            {"pytorch", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal"});
    settings.add("model.freeze", freeze,
                 "Dotted prefixes, or patterns with `*`, of parameters that do not train. Adapters "
                 "train unless a pattern has `lora_` in it, and their `modules_to_save` unless a "
                 "pattern names less than the encoder or the decoder.");
    settings.add(
        "model.allow_missing", allow_missing,
        "Prefixes or patterns of parameters that may start at random because no file has them.");
    describe_base_check(settings);
    settings.declare(Effect::input, {"model.from", "model.init"});
    settings.declare(Effect::result, {"model.initializer"});
    settings.declare(Effect::none, {"model.allow_"});
  }
};

}  // namespace shardvox::asr
