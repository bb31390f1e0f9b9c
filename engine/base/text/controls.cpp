#include "engine/base/text/controls.h"

#include <fmt/format.h>
#include <utf8proc.h>

namespace shardvox {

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

}  // namespace shardvox
