#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>
#include <string_view>

namespace shardvox {

/// "1 problem" or "2 problems".
std::string count_of(std::integral auto count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Where a suffix will not do: count_of(count, "file has", "files have").
std::string count_of(std::integral auto count, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

}  // namespace shardvox
