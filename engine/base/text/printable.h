// Making text from a file, a server or a model safe to show. None of it need be valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace shardvox {

/// The text as one line for a terminal: with a space for each control character, and with U+FFFD
/// for each broken sequence.
std::string printable(std::string_view bytes);

/// The text for a log: with JSON's escape for each control character but a line end or a tab, and
/// with U+FFFD for each broken byte.
std::string escape_controls(std::string_view text);

/// The text as Markdown that shows it unchanged within a line or a table's cell, and makes no
/// markup or HTML of it.
std::string markdown_text(std::string_view text);

}  // namespace shardvox
