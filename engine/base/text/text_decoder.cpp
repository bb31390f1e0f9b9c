#include "engine/base/text/text_decoder.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>

#include "engine/base/error.h"
#include "engine/base/text/unicode.h"

namespace shardvox {

std::string TextDecoder::decode(std::string bytes, bool is_last) {
  const bool is_first = !started_;
  started_ = true;
  if (is_first && has_utf16_mark(bytes)) utf16_ = {iconv_open("UTF-8", "UTF-16"), iconv_close};
  std::string text = utf16_ ? from_utf16(bytes, is_last) : std::move(bytes);
  if (is_first && text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

std::string TextDecoder::from_utf16(const std::string& bytes, bool is_last) {
  pending_ += bytes;
  std::string text(2 * pending_.size(), '\0');  // two bytes become at most three
  char* in = pending_.data();
  char* out = text.data();
  std::size_t in_left = pending_.size();
  std::size_t out_left = text.size();
  iconv(utf16_.get(), &in, &in_left, &out, &out_left);
  const bool stopped_inside_a_character = errno == EINVAL && !is_last;
  if (in_left > 0 && !stopped_inside_a_character)
    throw InputError("{} is broken UTF-16; save it as UTF-8", name_);
  pending_.erase(0, pending_.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

std::string read_text(const fs::path& path) {
  std::error_code has_no_size;
  const std::uintmax_t bytes = fs::file_size(path, has_no_size);
  if (!has_no_size) check_text_size(path, static_cast<int64_t>(bytes));
  std::string text = TextDecoder(path).decode(read_file(path), /*is_last=*/true);
  refuse_lfs_pointer(path, text);
  if (const std::size_t valid = valid_utf8_length(text); valid < text.size()) {
    throw InputError("{}:{}: this is not UTF-8 text; save the file as UTF-8", path.string(),
                     1 + std::count(text.data(), text.data() + valid, '\n'));
  }
  return text;
}

}  // namespace shardvox
