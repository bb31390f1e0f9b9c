#include "hub/yaml.h"

#include <yaml-cpp/yaml.h>

namespace shardvox::hub {
namespace {

Json to_json(const YAML::Node& node, int depth) {
  if (node.IsScalar()) {
    if (bool flag = false; YAML::convert<bool>::decode(node, flag)) return flag;
    if (int64_t whole = 0; YAML::convert<int64_t>::decode(node, whole)) return whole;
    if (double number = 0; YAML::convert<double>::decode(node, number)) return number;
    return node.Scalar();
  }
  if (!node.IsMap() || depth == 0) return nullptr;
  Json object = Json::object();
  for (const auto& item : node) object[item.first.Scalar()] = to_json(item.second, depth - 1);
  return object;
}

}  // namespace

JsonObject read_yaml(const fs::path& path) {
  try {
    return {to_json(YAML::Load(read_text(path)), 2), path};
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: not valid YAML: {}", path.string(), error.mark.line + 1, error.msg);
  }
}

}  // namespace shardvox::hub
