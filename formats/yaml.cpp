#include "formats/yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "engine/base/text/text_decoder.h"

namespace shardvox::formats {
namespace {

Json scalar_to_json(const YAML::Node& node) {
  const bool is_quoted = node.Tag() == "!";
  if (is_quoted) return node.Scalar();
  if (bool flag = false; YAML::convert<bool>::decode(node, flag)) return flag;
  if (int64_t whole = 0; YAML::convert<int64_t>::decode(node, whole)) return whole;
  if (double number = 0; YAML::convert<double>::decode(node, number)) return number;
  return node.Scalar();
}

/// Aliases let a short text stand for an endless one, so it counts what it makes.
class YamlConverter {
 public:
  YamlConverter(const std::string& where, IsTextKey is_text) : where_(where), is_text_(is_text) {}

  /// `key_bytes` are those of all the keys that lead to the node.
  Json convert(const YAML::Node& node, int depth, std::size_t key_bytes) {
    values_ += 1;
    bytes_ += key_bytes + node.Scalar().size();
    if (depth > kDeepest || values_ > kMostValues || bytes_ > kMostExpandedBytes)
      throw InputError("{} is too large or too deeply nested for a config", where_);
    if (node.IsScalar()) return scalar_to_json(node);
    if (node.IsMap()) return convert_mapping(node, depth, key_bytes);
    if (!node.IsSequence()) return nullptr;
    Json list = Json::array();
    for (const YAML::Node& item : node) list.push_back(convert(item, depth + 1, key_bytes));
    return list;
  }

 private:
  static constexpr int kDeepest = 32;
  static constexpr int64_t kMostValues = 1'000'000;

  Json convert_mapping(const YAML::Node& node, int depth, std::size_t key_bytes) {
    Json own = Json::object();
    Json merged = Json::array();
    for (const auto& item : node) {
      const std::string& key = item.first.Scalar();
      if (own.contains(key))
        throw InputError("{}:{}: {:.100} is given twice", where_, item.first.Mark().line + 1, key);
      Json value = convert(item.second, depth + 1, key_bytes + key.size());
      if (key != "<<") {
        const bool is_digits_of_text = value.is_number() && is_text_ != nullptr && is_text_(key);
        own[key] = is_digits_of_text ? Json(item.second.Scalar()) : std::move(value);
        continue;
      }
      if (!value.is_array()) value = Json::array({std::move(value)});
      if (!std::ranges::all_of(value, &Json::is_object))
        throw InputError("{}:{}: << takes a mapping, or a list of mappings", where_,
                         item.first.Mark().line + 1);
      merged.insert(merged.begin(), value.begin(), value.end());
    }
    // A mapping's own keys win, and then those of the first in a list.
    for (const Json& other : merged) own.insert(other.begin(), other.end());
    return own;
  }

  const std::string& where_;
  IsTextKey is_text_;
  int64_t values_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

Json parse_yaml(const std::string& text, const std::string& where, IsTextKey is_text) {
  constexpr std::size_t kMostTextBytes = 2 << 20;  // the parser takes hundreds of bytes for a value
  if (text.size() > kMostTextBytes) throw InputError("{} is too large for a config", where);
  try {
    return YamlConverter(where, is_text).convert(YAML::Load(text), /*depth=*/0, /*key_bytes=*/0);
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: not valid YAML: {}", where, error.mark.line + 1, error.msg);
  }
}

JsonObject read_yaml(const fs::path& path, IsTextKey is_text) {
  std::string text = read_text(path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  const Json content = parse_yaml(text, path, is_text);
  if (!content.is_object()) throw InputError("{} holds no YAML keys", path.string());
  return {content, path};
}

}  // namespace shardvox::formats
