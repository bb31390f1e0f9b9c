#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace shardvox {

/// The user's input is wrong. The message names the file, line or key, and the remedy.
class InputError : public std::runtime_error {
 public:
  template <class... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The first items as a phrase: "a, b, c and 4 more".
std::string list_some(const std::vector<std::string>& items, std::size_t most = 8);

/// The candidate that is fewest edits from `word`; empty if there are no candidates.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace shardvox
