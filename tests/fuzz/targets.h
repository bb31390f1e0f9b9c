// The parsers of outside bytes, for libFuzzer and for the seeded test alike.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "engine/base/files/file.h"

namespace shardvox::tests {

using Seeds = std::vector<std::string>;

/// Both take an empty folder to work in.
struct FuzzTarget {
  std::function<Seeds(const fs::path&)> seeds;
  std::function<void(std::string_view, const fs::path&)> parse;
};

std::map<std::string, FuzzTarget> fuzz_targets();

/// False if the bytes are refused. Any exception but InputError is a fault, and passes through.
bool accepts(const FuzzTarget& target, std::string_view bytes, const fs::path& folder);

/// Writes the file, and returns its path.
fs::path put(const fs::path& path, std::string_view bytes);

}  // namespace shardvox::tests
