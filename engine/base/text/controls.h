#pragma once

#include <string>
#include <string_view>

namespace shardvox {

/// With JSON's escape in place of each control character but a line end or a tab, and with U+FFFD
/// for each broken byte. A terminal then only shows the text.
std::string escape_controls(std::string_view text);

}  // namespace shardvox
