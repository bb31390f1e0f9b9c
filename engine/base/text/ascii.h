#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace shardvox {

/// The text without the white space around it.
inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

inline bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char letter) { return letter <= '\x7F'; });
}

}  // namespace shardvox
