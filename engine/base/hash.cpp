#include "engine/base/hash.h"

#include "engine/base/heartbeat.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <vector>

namespace shardvox {

std::uint64_t hash(std::string_view text, std::uint64_t seed) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

std::string to_hex(std::uint64_t value) {
  return fmt::format("{:016x}", value);
}

Hasher::Hasher() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(std::span<const std::byte> data) {
  XXH3_64bits_update(state_.get(), data.data(), data.size());
}

void Hasher::add(std::string_view text) {
  const std::uint64_t length = text.size();
  add(std::as_bytes(std::span(&length, 1)));
  add(std::as_bytes(std::span(text)));
}

std::uint64_t Hasher::digest() const {
  return XXH3_64bits_digest(state_.get());
}

std::uint64_t hash_file(const fs::path& path) {
  const File file(path, File::Mode::read);
  const int64_t size = file.size();
  std::vector<std::byte> buffer(std::min<int64_t>(size, 4 << 20));
  Hasher hasher;
  for (int64_t at = 0; at < size; at += std::ssize(buffer)) {
    const auto chunk = std::span(buffer).first(std::min(std::ssize(buffer), size - at));
    file.read_at(at, chunk);
    hasher.add(chunk);
    heartbeat();
  }
  return hasher.digest();
}

}  // namespace shardvox
