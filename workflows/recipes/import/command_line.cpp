#include "workflows/recipes/import/command_line.h"

#include <ranges>

#include "engine/base/text/unicode.h"
#include "formats/yaml.h"
#include "hub/repository.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {
namespace {

constexpr const char* kCommandLine = "the command line";

/// Text stays as it is typed, unless it is a number, a flag, nothing, or in brackets or quotes.
Json parse_word(const std::string& word) {
  if (word == "None" || word == "null") return nullptr;
  if (word.find_first_of("[{\"'") == 0) return formats::parse_yaml(word, kCommandLine);
  const bool is_simple = std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '+';
  });
  const Json value = is_simple ? formats::parse_yaml(word, kCommandLine) : Json();
  return value.is_number() || value.is_boolean() ? value : Json(word);
}

/// Whether a key or a flag names a file, a folder, a model or its revision.
bool is_name_key(std::string_view key) {
  constexpr std::array kEndings{"_dir",    "_path",      "_set_list",    "train_data",
                                "cv_data", "init_param", "--checkpoint", "_revision"};
  return key == "model" ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return key.ends_with(ending); });
}

/// A name such as 1.10, 007 or `on` stays as it is typed too.
Json parse_value(std::string_view key, const std::string& word) {
  const Json value = parse_word(word);
  const bool only_looks_typed =
      value.is_number() || (value.is_boolean() && lower_case(word) != dump_json(value));
  return only_looks_typed && is_name_key(key) ? Json(word) : value;
}

/// Makes it, and the tables around it, if need be.
Json& place_of(Json& tree, std::string_view key) {
  Json* place = &tree;
  for (const auto name : std::views::split(key, '.')) {
    if (!place->is_object()) *place = Json::object();
    place = &(*place)[std::string(name.begin(), name.end())];
  }
  return *place;
}

void merge_overrides(Json& tree, const Json& overrides, const std::string& start = "") {
  for (const auto& item : overrides.items()) {
    const std::string key = start + item.key();
    Json& place = tree[item.key()];
    if (!item.value().is_object()) {
      place = item.value();
    } else if (place.is_object() || place.is_null()) {
      merge_overrides(place, item.value(), key + ".");
    } else {
      throw InputError("the recipe's {} is not a table, and Shardvox has no key {}.{}", key, key,
                       item.value().empty() ? "" : item.value().begin().key());
    }
  }
}

/// OmegaConf's ${table.key} and ${oc.env:NAME}.
class References {
 public:
  explicit References(const JsonObject& root) : root_(root) {}

  /// `key_bytes` are those of all the keys that lead to the value.
  Json resolve(Json value, int depth, std::size_t key_bytes) {
    if (depth > kDeepest)
      throw InputError("{}: its ${{...}} references go round in a circle", root_.where());
    values_ += 1;
    count(key_bytes);
    if (value.is_string()) return resolve_text(value.get<std::string>(), depth, key_bytes);
    if (!value.is_structured()) return value;
    for (const auto& item : value.items())
      item.value() = resolve(std::move(item.value()), depth + 1, key_bytes + item.key().size());
    return value;
  }

 private:
  static constexpr int kDeepest = 64;
  static constexpr int64_t kMostValues = 100'000;

  /// References let a short text stand for an endless one.
  void count(std::size_t bytes) {
    bytes_ += bytes;
    if (values_ > kMostValues || bytes_ > formats::kMostExpandedBytes)
      throw InputError("{} is too large for a config, with its ${{...}} references expanded",
                       root_.where());
  }

  Json resolve_text(std::string_view text, int depth, std::size_t key_bytes) {
    count(text.size());
    std::string done;
    while (true) {
      const std::size_t open = text.find("${");
      const std::size_t close = text.find('}', open);
      if (close == std::string_view::npos) return done + std::string(text);
      const std::string name(text.substr(open + 2, close - open - 2));
      Json target = resolve(look_up(name), depth + 1, key_bytes);
      if (done.empty() && open == 0 && close + 1 == text.size()) return target;
      const std::string expanded =
          target.is_string() ? target.get<std::string>() : dump_json(target);
      count(expanded.size());  // escapes may double it at each level
      done += text.substr(0, open);
      done += expanded;
      text.remove_prefix(close + 1);
    }
  }

  Json look_up(const std::string& name) const {
    constexpr std::string_view kEnvironment = "oc.env:";
    if (name.starts_with(kEnvironment)) {
      const std::size_t comma = name.find(',');
      const std::string variable = name.substr(kEnvironment.size(), comma - kEnvironment.size());
      if (const char* value = std::getenv(variable.c_str())) return value;
      if (comma != std::string::npos) return parse_word(name.substr(comma + 1));
      refuse(name);
    }
    const Json* place = &root_.json();
    for (const auto part : std::views::split(name, '.')) {
      const std::string key(part.begin(), part.end());
      if (!place->contains(key)) refuse(name);
      place = &place->at(key);
    }
    return *place;
  }

  [[noreturn]] void refuse(const std::string& name) const {
    throw InputError("{}: ${{{:.100}}} refers to nothing that is set", root_.where(), name);
  }

  const JsonObject& root_;
  int64_t values_ = 0;
  std::size_t bytes_ = 0;
};

class RecipeWords {
 public:
  explicit RecipeWords(const std::vector<std::string>& words) {
    config_.describe(settings_);
    std::string flag;  // whose values may follow
    for (const std::string& word : words) {
      const std::size_t equals = word.find('=');
      if (word.starts_with("--")) {
        flag = word.substr(0, equals);
        if (!flags_.contains(flag)) flags_[flag] = {};
        if (equals != std::string::npos) flags_[flag].push_back(word.substr(equals + 1));
      } else if (equals != std::string::npos && word.find('/') > equals) {
        flag.clear();
        add_assignment(word, equals);
      } else {
        flags_[flag.empty() ? "--config" : flag].push_back(word);
      }
    }
  }

  /// Empty if there is none.
  fs::path take_file() {
    const fs::path folder = take_one("--config-path");
    const fs::path name = take_one("--config-name");
    fs::path file = take_one("--config");
    if (!file.empty() || name.empty()) return file;
    return folder / (name.has_extension() ? name : fs::path(name) += ".yaml");
  }

  Json overrides() {
    Json tree = overrides_;
    for (const auto& [flag, values] : flags_) {
      if (flag == "--override_config") {
        for (const std::string& entry : values) add_wenet_override(entry, tree);
      } else if (values.empty()) {
        tree[flag] = true;
      } else {
        tree[flag] = values.size() == 1 ? parse_value(flag, values.front()) : Json(values);
      }
    }
    return tree;
  }

  Json flags() const { return flags_; }
  const std::vector<std::string>& own_settings() const { return own_settings_; }

 private:
  void add_assignment(const std::string& word, std::size_t equals) {
    const std::size_t start = word.find_first_not_of('+');
    const std::string key = word.substr(start, equals - start);
    const bool is_ours = std::ranges::count(settings_.keys(), key, &Settings::Key::name) > 0;
    if (start == 0 && is_ours) {
      own_settings_.push_back(word);
    } else {
      place_of(overrides_, key) = parse_value(key, word.substr(equals + 1));
    }
  }

  static void add_wenet_override(const std::string& entry, Json& tree) {
    const std::size_t space = entry.find(' ');
    if (space == std::string::npos)
      throw InputError("--override_config takes \"KEY VALUE\", not {:.100}", entry);
    const std::string key = entry.substr(0, space);
    place_of(tree, key) = parse_value(key, entry.substr(space + 1));
  }

  std::string take_one(const std::string& flag) {
    const auto entry = flags_.extract(flag);
    if (!entry) return "";
    if (entry.mapped().size() != 1)
      throw InputError(
          "import takes one recipe of FunASR, WeNet or OSUM, not: {}. For another trainer's "
          "command, use `shardvox init`",
          list_some(entry.mapped()));
    return entry.mapped().front();
  }

  RunConfig config_;
  Settings settings_;
  Json overrides_ = Json::object();
  std::map<std::string, std::vector<std::string>> flags_;
  std::vector<std::string> own_settings_;
};

/// For a recipe that only names its model. That model's files then say what class it is.
Json over_models_own_config(Json recipe) {
  const std::string name = recipe.at("model");
  const bool is_local = fs::is_directory(name);
  const bool is_whisper = lower_case(fs::path(name).filename().string()).starts_with("whisper");
  if (!is_local && (is_whisper || name.find('/') == std::string::npos)) return recipe;
  const Json hub = recipe.value("hub", Json("ms"));
  const bool on_modelscope = hub == "ms" || hub == "modelscope";
  Location location{is_local ? fs::absolute(name).string() : name};
  if (!is_local && on_modelscope) location.text.insert(0, hub::kModelScope);
  if (const Json revision = recipe.value("model_revision", Json());
      !is_local && revision.is_string())
    location.text += "@" + revision.get<std::string>();
  const hub::Repository files("model", location, /*shapes_only=*/true);
  const auto file = files.find("config.yaml");
  if (!file)
    throw InputError(
        "{} has no config.yaml of FunASR's. For a config that suits it, try `shardvox init`", name);
  Json whole = formats::read_yaml(*file, is_name_key).json();
  recipe.erase("model");
  merge_overrides(whole, recipe);
  // Fun-ASR-Nano's weights are its base. Any other model's go over its parts' own.
  if (whole.value("model", Json()) != "FunASRNano" && !whole.contains("init_param")) {
    if (const auto weights = files.find("model.pt")) whole["init_param"] = weights->string();
  }
  whole["model_path"] = location.text;
  return whole;
}

/// Each of these flags or keys is one of theirs, and none of FunASR's or WeNet's.
void refuse_other_trainers(const Json& options) {
  constexpr auto kMarks = std::to_array<std::pair<std::string_view, const char*>>(
      {{"tuner_type", "ms-swift"},
       {"train_type", "ms-swift"},
       {"sft_type", "ms-swift"},
       {"finetuning_type", "LLaMA-Factory"},
       {"model_name_or_path", "transformers' Trainer"},
       {"per_device_train_batch_size", "transformers' Trainer"},
       {"learning_rate", "transformers' Trainer or ms-swift"}});
  for (const auto& [mark, trainer] : kMarks) {
    if (!options.contains(mark) && !options.contains(fmt::format("--{}", mark))) continue;
    throw InputError(
        "this is for {}, and import reads only recipes of FunASR, WeNet and OSUM. Run `shardvox "
        "init MODEL MANIFEST` with its model and its data, and add any of optim.lr, lora.rank and "
        "data.batch_size that you want to keep",
        trainer);
  }
}

}  // namespace

RecipeCommand read_recipe_command(const std::vector<std::string>& words) {
  RecipeWords sorted(words);
  refuse_other_trainers(sorted.flags());
  const fs::path file = sorted.take_file();
  Json recipe = file.empty() ? Json::object() : formats::read_yaml(file, is_name_key).json();
  refuse_other_trainers(recipe);
  merge_overrides(recipe, sorted.overrides());
  if (file.empty() && !recipe.contains("model"))
    throw InputError(
        "import needs a recipe's YAML file, or FunASR's ++model=NAME. For another trainer's "
        "command, use `shardvox init`");
  if (file.empty() && recipe.at("model").is_string())
    recipe = over_models_own_config(std::move(recipe));
  const JsonObject whole(recipe, file.empty() ? kCommandLine : file.string());
  return {{References(whole).resolve(recipe, /*depth=*/0, /*key_bytes=*/0), whole.where()},
          sorted.own_settings()};
}

}  // namespace shardvox::asr
