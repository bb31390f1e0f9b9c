#pragma once

#include "engine/base/json.h"

namespace shardvox::formats {

/// What a config may come to once its aliases or references are expanded, with each value under its
/// full dotted key.
inline constexpr std::size_t kMostExpandedBytes = 16 << 20;

/// Whether a key's value is text even if it looks like a number, as a folder named 1.10 does.
using IsTextKey = bool (*)(std::string_view key);

/// Throws InputError starting with `where` unless `text` is YAML of bounded depth and size.
Json parse_yaml(const std::string& text, const std::string& where, IsTextKey is_text = nullptr);

/// A YAML file's mapping.
JsonObject read_yaml(const fs::path& path, IsTextKey is_text = nullptr);

}  // namespace shardvox::formats
