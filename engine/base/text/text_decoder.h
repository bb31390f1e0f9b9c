#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/base/files/file.h"

namespace shardvox {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

inline bool has_utf16_mark(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

/// Turns a text file's bytes into UTF-8, a piece at a time. A byte-order mark is dropped, and one
/// of UTF-16 makes the text be converted. Any other bytes pass unchecked.
class TextDecoder {
 public:
  /// `name` is the file's, for the InputError that broken UTF-16 causes.
  explicit TextDecoder(std::string name) : name_(std::move(name)) {}

  /// The first piece must hold the whole of any mark. `is_last` says that the file ends here.
  std::string decode(std::string bytes, bool is_last);

 private:
  std::string from_utf16(const std::string& bytes, bool is_last);

  std::string name_;
  bool started_ = false;
  std::shared_ptr<void> utf16_;  ///< an iconv_t, if the text needs one
  std::string pending_;          ///< the start of a character that the next piece completes
};

/// A text file as UTF-8, without a byte-order mark; UTF-16 is converted. Any other encoding is
/// refused with its line.
std::string read_text(const fs::path& path);

}  // namespace shardvox
