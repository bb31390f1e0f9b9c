#include "workflows/recipes/import/recipe.h"

#include <ranges>
#include <regex>

#include "engine/base/log.h"
#include "engine/base/text/printable.h"
#include "engine/base/text/unicode.h"
#include "engine/nn/model.h"
#include "workflows/setup/deepspeed_config.h"

namespace shardvox::asr {
namespace {

void add_dotted_keys(const Json& tree, const std::string& start, Json& flat) {
  for (const auto& item : tree.items()) {
    if (item.value().is_object()) {
      add_dotted_keys(item.value(), start + item.key() + ".", flat);
    } else {
      flat[start + item.key()] = item.value();
    }
  }
}

JsonObject with_dotted_keys(const JsonObject& tree) {
  Json flat = Json::object();
  add_dotted_keys(tree.json(), "", flat);
  return {flat, tree.where()};
}

/// A line end in a recipe's key would end the comment that quotes it.
std::string on_one_line(const std::string& text) {
  return replace_all(escape_controls(text), "\n", "\\n");
}

/// A recipe's value for a message. One that may be a secret, such as wandb_token, is left out.
std::string shown_value(const std::string& key, const Json& value) {
  static const std::regex names_secret("(token|key|secret|password|credentials?)([-_.]|$)",
                                       std::regex::icase);
  const bool is_harmless = value.is_boolean() || value.is_number();
  return !is_harmless && std::regex_search(key, names_secret) ? "(not shown)" : dump_json(value);
}

std::string wrapped_comment(const std::set<std::string>& words) {
  constexpr std::size_t kColumns = 100;
  constexpr const char* kIndent = "#  ";
  std::string lines;
  std::string line = kIndent;
  for (const std::string& word : words) {
    if (line.size() + 1 + word.size() > kColumns) {
      lines += line + "\n";
      line = kIndent;
    }
    line += " " + on_one_line(word);
  }
  return lines + line + "\n";
}

}  // namespace

Recipe::Recipe(const JsonObject& tree, ConfigBuilder& builder, int64_t gpus)
    : builder_(builder), gpus_(gpus), keys_(with_dotted_keys(tree)) {
  for (const auto& item : keys_.json().items())
    (item.value().is_null() ? without_effect_ : left_).insert(item.key());
}

void Recipe::use(const std::string& key) {
  if (!keys_.has(key)) return;
  left_.erase(key);
  if (std::ranges::count(taken_, key) == 0) taken_.push_back(key);
}

std::string Recipe::take_text(const std::string& key, const std::string& fallback) {
  if (!keys_.has(key) || !keys_.at(key).is_number()) return take(key, fallback);
  use(key);
  return dump_json(keys_.at(key));
}

std::vector<std::string> Recipe::take_words(const std::string& key,
                                            std::vector<std::string> fallback) {
  if (!keys_.has(key) || keys_.at(key).is_array()) return take(key, std::move(fallback));
  const std::string text = take_text(key);
  std::vector<std::string> words;
  for (const auto word : std::views::split(text, ',')) {
    if (!word.empty()) words.emplace_back(word.begin(), word.end());
  }
  return words;
}

void Recipe::set(const std::string& own_key, const Json& value, const std::string& remark) {
  std::vector<std::string> comment;
  if (!taken_.empty()) comment.push_back(fmt::format("{}", fmt::join(taken_, ", ")));
  if (!remark.empty()) comment.push_back(remark);
  if (builder_.user_set(own_key)) return drop_taken();
  taken_.clear();
  builder_.choose(own_key, value, on_one_line(fmt::format("{}", fmt::join(comment, ": "))));
}

void Recipe::drop_taken() {
  without_effect_.insert(taken_.begin(), taken_.end());
  taken_.clear();
}

void Recipe::take_deepspeed_config(const std::string& key) {
  if (!keys_.has(key)) refuse(key, "a recipe that uses DeepSpeed needs its file");
  left_.erase(key);
  deepspeed_ = read_deepspeed_config(keys_.get<std::string>(key));
  Json used = deepspeed_.json();
  used.erase("train_batch_size");
  if (!deepspeed_.has("optimizer")) used.erase("scheduler");
  builder_.take_deepspeed_config({used, deepspeed_.where()}, key);
}

void Recipe::copy(const std::string& key, const std::string& own_key) {
  if (keys_.has(key)) set(own_key, take(key, Json()));
}

std::vector<std::string> Recipe::extract(const std::string& pattern) {
  std::vector<std::string> found;
  std::ranges::copy_if(left_, std::back_inserter(found),
                       [&](const std::string& key) { return nn::matches(pattern, key); });
  for (const std::string& key : found) left_.erase(key);
  return found;
}

void Recipe::have_no_effect(std::initializer_list<const char*> patterns) {
  for (const char* pattern : patterns) {
    for (const std::string& key : extract(pattern)) without_effect_.insert(key);
  }
}

void Recipe::lacks(const std::string& pattern, const std::string& what) {
  std::vector<std::string> asked;
  for (const std::string& key : extract(pattern)) {
    const Json& value = keys_.at(key);
    if (value == 0 || value == false) {
      without_effect_.insert(key);
    } else {
      asked.push_back(fmt::format("{} = {:.60}", key, shown_value(key, value)));
    }
  }
  if (!asked.empty())
    lacking_.push_back(fmt::format("{}: Shardvox lacks {}", fmt::join(asked, ", "), what));
}

void Recipe::lacks_by_default(const std::string& key, const std::string& what) {
  left_.erase(key);
  lacking_.push_back(fmt::format("{}: Shardvox lacks {}", key, what));
}

void Recipe::refuse(const std::string& key, std::string_view cause) const {
  const std::string value = keys_.has(key) ? shown_value(key, keys_.at(key)) : "not set";
  throw InputError("{}: {} is {:.100}; {}", keys_.where(), key, value, cause);
}

std::string Recipe::finish(const std::string& trainer) {
  for (const std::string& key : left_)
    lacking_.push_back(key + ": Shardvox does not know this key");
  std::string text = fmt::format(
      "# From a recipe of {}. A batch is that of all ranks, from a run with --gpus {}.\n{}",
      trainer, gpus_, builder_.text());
  if (!lacking_.empty()) text += "\n# The run will differ in these:\n";
  for (const std::string& line : lacking_) {
    text += "#   " + on_one_line(line) + "\n";
    log::warn("{}", line);
  }
  if (!without_effect_.empty())
    text += "\n# These have no effect here:\n" + wrapped_comment(without_effect_);
  return text;
}

}  // namespace shardvox::asr
