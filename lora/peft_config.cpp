#include "lora/peft_config.h"

#include <algorithm>
#include <array>
#include <regex>

#include "engine/base/text/text_decoder.h"

namespace shardvox::lora {
namespace {

constexpr std::size_t kLongestPattern = 1000;  // std::regex recurses, and would overflow the stack

constexpr auto kHonoured = std::to_array<std::string_view>(
    {"peft_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "rank_pattern", "alpha_pattern",
     "bias", "modules_to_save", "ensure_weight_tying", "target_modules", "exclude_modules",
     "layers_to_transform", "layers_pattern", "init_lora_weights"});

constexpr auto kNoEffect = std::to_array<std::string_view>(
    {// They say where the adapter came from, and how it was last used.
     "base_model_name_or_path", "revision", "task_type", "auto_mapping", "peft_version",
     "inference_mode", "runtime_config", "merge_weights",
     // They concern Megatron's layers alone.
     "megatron_config", "megatron_core",
     // They apply only under an init_lora_weights or a variant, which is judged by itself.
     "loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config",
     "qalora_group_size"});

/// PEFT's features are all off by default, and so it is taken to be with those of later versions.
bool is_off(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>().empty();
  return value.empty() || value == false || value == 0;
}

void refuse_what_is_lacking(const JsonObject& file) {
  if (file.get<std::string>("peft_type", "LORA") != "LORA")
    file.refuse("peft_type",
                "merge the adapter with PEFT's merge_and_unload(), and give the result");
  for (const auto& field : file.json().items()) {
    const bool is_known = std::ranges::count(kHonoured, field.key()) > 0 ||
                          std::ranges::count(kNoEffect, field.key()) > 0;
    if (!is_known && !is_off(field.value()))
      file.refuse(field.key(),
                  "merge the adapter with PEFT's merge_and_unload(), or remove the field if it "
                  "changes nothing");
  }
  // The other initialisations change the base weights, or freeze a factor.
  if (const char* field = "init_lora_weights"; file.has(field) && file.at(field).is_string()) {
    const auto kind = file.get<std::string>(field);
    if (kind != "gaussian" && kind != "eva" && kind != "orthogonal" && kind != "nora")
      file.refuse(field, "convert it to a plain LoRA adapter with PEFT");
  }
}

Spec read_common_spec(const JsonObject& file) {
  refuse_what_is_lacking(file);
  Spec spec{.rank = file.size("r"),
            .alpha = file.get<double>("lora_alpha"),
            .dropout = file.get("lora_dropout", 0.0),
            .rslora = file.get("use_rslora", false),
            .bias = file.get<std::string>("bias", "none")};
  if (spec.bias != "none" && spec.bias != "lora_only" && spec.bias != "all") file.refuse("bias");
  if (spec.dropout < 0 || spec.dropout >= 1) file.refuse("lora_dropout");
  return spec;
}

/// None for a regular expression that std::regex lacks, or would read otherwise than Python does.
std::optional<std::regex> compile(const std::string& pattern) {
  // Python's own escapes, a class that starts with "]" or ":", and its possessive and open repeats.
  static const std::regex kReadOtherwise(R"(\\[AZzNUa0-9]|\[\^?\]|\[:|[*+?}]\+|\{,)");
  if (pattern.size() > kLongestPattern || std::regex_search(pattern, kReadOtherwise))
    return std::nullopt;
  try {
    return std::regex(pattern);
  } catch (const std::regex_error&) {
    return std::nullopt;
  }
}

bool ends_with_any(const std::string& module, const std::vector<std::string>& endings) {
  return std::ranges::any_of(endings, [&](const std::string& ending) {
    return module == ending || module.ends_with("." + ending);
  });
}

/// PEFT takes one item for a list of one.
template <class T>
std::vector<T> list_in(const JsonObject& file, const char* field) {
  if (!file.has(field)) return {};
  if (file.at(field).is_array()) return file.get<std::vector<T>>(field);
  return {file.get<T>(field)};
}

}  // namespace

bool plain_key_matches(std::string_view key, std::string_view module) {
  if (key.size() > module.size()) return false;
  const std::size_t start = module.size() - key.size();
  if (start > 0 && module[start - 1] != '.') return false;
  return std::ranges::equal(key, module.substr(start), [](char wanted, char letter) {
    return wanted == '.' || wanted == letter;
  });
}

PeftConfig::PeftConfig(const fs::path& folder)
    : file_(JsonObject::read(folder / kPeftConfigFile)),
      common_(read_common_spec(file_)),
      ranks_(read_patterns("rank_pattern")),
      alphas_(read_patterns("alpha_pattern")),
      modules_to_save_(list_in<std::string>(file_, "modules_to_save")),
      targeted_(read_modules("target_modules")),
      excluded_(read_modules("exclude_modules")),
      in_layers_(read_layers()) {
  // PEFT then chooses by the model's class, and the file's tensors show what it chose.
  if (!file_.has("target_modules") || file_.at("target_modules") == "all-linear") targeted_.reset();
}

PeftConfig::Patterns PeftConfig::read_patterns(const char* field) const {
  const auto values = file_.get(field, std::map<std::string, double>());
  if (values.empty()) return {};
  const auto in_order = nlohmann::ordered_json::parse(read_text(file_.where()));
  Patterns patterns;
  for (const auto& item : in_order.at(field).items()) {
    const std::string& key = item.key();
    Matcher matcher = [key](const std::string& module) { return plain_key_matches(key, module); };
    if (key.find_first_of("\\^$*+?()[{|") != std::string::npos) {
      const std::optional<std::regex> regex = compile("(.*\\.)?(" + key + ")");
      if (!regex) file_.refuse(field, fmt::format("write {:.100} as a simpler pattern", key));
      matcher = [own = *regex](const std::string& module) { return std::regex_match(module, own); };
    }
    patterns.emplace_back(std::move(matcher), values.at(key));
  }
  return patterns;
}

std::optional<PeftConfig::Matcher> PeftConfig::read_modules(const char* field) const {
  if (!file_.has(field) || !file_.at(field).is_string()) {
    return [endings = list_in<std::string>(file_, field)](const std::string& module) {
      return ends_with_any(module, endings);
    };
  }
  const std::optional<std::regex> regex = compile(file_.get<std::string>(field));
  if (!regex) return std::nullopt;
  return [own = *regex](const std::string& module) { return std::regex_match(module, own); };
}

std::optional<PeftConfig::Matcher> PeftConfig::read_layers() const {
  const auto layers = list_in<int64_t>(file_, "layers_to_transform");
  if (layers.empty() || !file_.has("target_modules") || file_.at("target_modules").is_string())
    return [](const std::string& /*module*/) { return true; };

  // In each of these, the last group is the layer's index.
  std::vector<std::regex> finders;
  for (const std::string& list : list_in<std::string>(file_, "layers_pattern")) {
    if (list.empty()) continue;
    const std::optional<std::regex> finder = compile(R"(^(?:|.*?\.))" + list + R"(\.(\d+)\.)");
    if (!finder) return std::nullopt;
    finders.push_back(*finder);
  }
  if (finders.empty()) finders.emplace_back(R"(^.*?\.[^.]*\.(\d+)\.)");
  return [finders, layers,
          named = list_in<std::string>(file_, "target_modules")](const std::string& module) {
    if (std::ranges::count(named, module) > 0) return true;
    for (const std::regex& finder : finders) {
      std::smatch found;
      if (!std::regex_search(module, found, finder)) continue;
      const std::string index = found.str(found.size() - 1);
      return std::ranges::any_of(layers,
                                 [&](int64_t layer) { return std::to_string(layer) == index; });
    }
    return false;
  };
}

void PeftConfig::add_layer(Specs& specs, const std::string& layer,
                           const std::string& module) const {
  Spec& spec = specs.emplace(scope_of(layer), common_).first->second;
  spec.modules.insert(layer);
  const auto matches = [&](const auto& pattern) { return pattern.first(module); };
  if (const auto rank = std::ranges::find_if(ranks_, matches); rank != ranks_.end()) {
    if (rank->second < 1 || rank->second > kMaxRank) file_.refuse("rank_pattern");
    spec.ranks[layer] = static_cast<int64_t>(rank->second);
  }
  if (const auto alpha = std::ranges::find_if(alphas_, matches); alpha != alphas_.end())
    spec.alphas[layer] = alpha->second;
}

std::optional<std::string> PeftConfig::field_against(const std::string& module) const {
  if (excluded_ && (*excluded_)(module)) return "exclude_modules";
  if (trains_whole(module + ".weight")) return "modules_to_save";
  if (targeted_ && !(*targeted_)(module)) return "target_modules";
  if (in_layers_ && !(*in_layers_)(module)) return "layers_to_transform";
  return std::nullopt;
}

bool PeftConfig::targets(const std::string& module) const {
  const bool is_known = targeted_.has_value() && excluded_.has_value() && in_layers_.has_value();
  return is_known && !field_against(module).has_value();
}

void PeftConfig::require_target(const std::string& module) const {
  if (const std::optional<std::string> field = field_against(module))
    throw InputError(
        "{}: {} keeps adapters off {}, and yet the weights have one for it, which PEFT would drop. "
        "Load the adapter with PEFT and save it again",
        file_.where(), *field, module);
}

bool PeftConfig::trains_whole(const std::string& tensor) const {
  for (auto dot = tensor.find('.'); dot != std::string::npos; dot = tensor.find('.', dot + 1)) {
    if (ends_with_any(tensor.substr(0, dot), modules_to_save_)) return true;
  }
  return false;
}

}  // namespace shardvox::lora
