#include "engine/base/text/printable.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include "engine/base/text/unicode.h"

namespace shardvox {

std::string printable(std::string_view bytes) {
  static const Regex control(R"(\p{Cc})");
  return control.replace(repair_utf8(bytes), " ");
}

std::string escape_controls(std::string_view text) {
  std::string escaped;
  escaped.reserve(text.size());
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &point);
    if (length < 0) {
      escaped += "\uFFFD";
    } else if (utf8proc_category(point) == UTF8PROC_CATEGORY_CC && point != '\n' && point != '\t') {
      escaped += fmt::format("\\u{:04x}", point);
    } else {
      escaped += text.substr(0, length);
    }
    text.remove_prefix(length < 0 ? 1 : length);
  }
  return escaped;
}

std::string markdown_text(std::string_view text) {
  constexpr std::string_view kEscapedByBackslash = "\\`*_[]#!";
  // TensorBoard's Markdown would show a backslash before these.
  constexpr std::string_view kEscapedAsEntity = "<>&|~";
  std::string markdown;
  for (const char letter : printable(text)) {
    if (kEscapedAsEntity.find(letter) != std::string_view::npos) {
      markdown += fmt::format("&#{};", int{letter});
      continue;
    }
    if (kEscapedByBackslash.find(letter) != std::string_view::npos) markdown += '\\';
    markdown += letter;
  }
  return markdown;
}

}  // namespace shardvox
