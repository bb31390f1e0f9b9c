#include "hub/hosted_model.h"

#include <algorithm>

namespace shardvox::hub {

std::string variable(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

bool is_plain_name(std::string_view name) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.' ||
           letter == '/';
  };
  return !name.empty() && name.front() != '/' && name.front() != '.' &&
         name.find("..") == std::string_view::npos && std::ranges::all_of(name, allowed);
}

bool holds_weights(const fs::path& folder) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(folder, absent), [](const auto& entry) {
    const fs::path suffix = entry.path().extension();
    return suffix == ".safetensors" || suffix == ".bin" || suffix == ".pt";
  });
}

}  // namespace shardvox::hub
