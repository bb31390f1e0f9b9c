// XXH3, 64 bits: checksums, fingerprints and the keys of random streams.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/files/file.h"

struct XXH3_state_s;

namespace shardvox {

std::uint64_t hash(std::string_view text, std::uint64_t seed = 0);
std::string to_hex(std::uint64_t value);

class Hasher {
 public:
  Hasher();
  void add(std::span<const std::byte> data);
  /// The length goes in too, so that moving a boundary between two texts changes the result.
  void add(std::string_view text);
  std::uint64_t digest() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

std::uint64_t hash_file(const fs::path& path);

}  // namespace shardvox
