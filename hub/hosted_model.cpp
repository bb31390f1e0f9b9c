#include "hub/hosted_model.h"

#include <algorithm>

#include "engine/base/error.h"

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

void require_plain_file_name(const std::string& model, const std::string& file) {
  if (!is_plain_name(file))
    throw InputError("{} names a file \"{}\", which is not a plain name", model, file);
}

bool holds_weights(const fs::path& folder) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(folder, absent), [](const auto& entry) {
    const fs::path suffix = entry.path().extension();
    return suffix == ".safetensors" || suffix == ".bin" || suffix == ".pt";
  });
}

}  // namespace shardvox::hub
