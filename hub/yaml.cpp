#include "hub/yaml.h"

#include <yaml-cpp/yaml.h>

namespace shardvox::hub {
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
  explicit YamlConverter(const std::string& where) : where_(where) {}

  Json convert(const YAML::Node& node, int depth) {
    values_ += 1;
    if (depth > kDeepest || values_ > kMostValues)
      throw InputError("{} is too large or too deeply nested for a config", where_);
    if (node.IsScalar()) return scalar_to_json(node);
    if (node.IsMap()) return convert_mapping(node, depth);
    if (!node.IsSequence()) return nullptr;
    Json list = Json::array();
    for (const YAML::Node& item : node) list.push_back(convert(item, depth + 1));
    return list;
  }

 private:
  static constexpr int kDeepest = 32;
  static constexpr int64_t kMostValues = 1'000'000;

  Json convert_mapping(const YAML::Node& node, int depth) {
    Json own = Json::object();
    Json merged = Json::object();
    for (const auto& item : node) {
      const std::string& key = item.first.Scalar();
      if (own.contains(key))
        throw InputError("{}:{}: {:.100} is given twice", where_, item.first.Mark().line + 1, key);
      Json value = convert(item.second, depth + 1);
      if (key == "<<" && value.is_object()) {
        merged.update(value);
      } else {
        own[key] = std::move(value);
      }
    }
    merged.update(own);
    return merged;
  }

  const std::string& where_;
  int64_t values_ = 0;
};

}  // namespace

Json parse_yaml(const std::string& text, const std::string& where) {
  try {
    return YamlConverter(where).convert(YAML::Load(text), 0);
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: not valid YAML: {}", where, error.mark.line + 1, error.msg);
  }
}

JsonObject read_yaml(const fs::path& path) {
  std::string text = read_text(path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  const Json content = parse_yaml(text, path);
  if (!content.is_object()) throw InputError("{} holds no YAML keys", path.string());
  return {content, path};
}

}  // namespace shardvox::hub
