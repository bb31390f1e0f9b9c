#include "engine/base/text/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "engine/base/error.h"
#include "engine/base/text/ascii.h"

namespace shardvox {
namespace {

const std::uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const std::uint8_t*>(text.data());
}

/// The length of the first character, or 0 if it is broken.
std::size_t first_length(std::string_view text) {
  utf8proc_int32_t point = 0;
  return std::max<utf8proc_ssize_t>(0, utf8proc_iterate(bytes_of(text), std::ssize(text), &point));
}

/// The length of the broken sequence that `bytes` start with: all that could still have become one
/// character, and at least one byte.
std::size_t broken_length(std::string_view bytes) {
  const auto can_be_completed = [](std::string_view start) {
    return std::ranges::any_of(std::array{"\x80\x80\x80", "\xA0\x80\x80"}, [&](const char* ending) {
      return first_length(std::string(start) + ending) > start.size();
    });
  };
  std::size_t length = 1;
  while (length < bytes.size() && can_be_completed(bytes.substr(0, length + 1))) length += 1;
  return length;
}

std::string pcre_message(int code) {
  std::array<PCRE2_UCHAR, 200> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

std::vector<std::string_view> split_characters(std::string_view text) {
  std::vector<std::string_view> found;
  for (; !text.empty(); text.remove_prefix(found.back().size()))
    found.push_back(text.substr(0, std::max<std::size_t>(1, first_length(text))));
  return found;
}

std::string to_utf8(char32_t point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(point), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

std::size_t valid_utf8_length(std::string_view text) {
  std::size_t valid = 0;
  while (valid < text.size() && text[valid] != '\0') {
    const std::size_t length =
        is_ascii(text.substr(valid, 1)) ? 1 : first_length(text.substr(valid));
    if (length == 0) break;
    valid += length;
  }
  return valid;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t length = first_length(bytes);
    const bool is_broken = length == 0;
    text += is_broken ? "\uFFFD" : bytes.substr(0, length);
    bytes.remove_prefix(is_broken ? broken_length(bytes) : length);
  }
  return text;
}

std::string normalize_unicode(std::string_view text, NormalForm form) {
  const bool compose = form == NormalForm::nfc || form == NormalForm::nfkc;
  const bool compatibility = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (compatibility ? UTF8PROC_COMPAT : 0));
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t length = utf8proc_map(bytes_of(text), std::ssize(text), &mapped, options);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
  if (length < 0) throw InputError("cannot normalise text: {}", utf8proc_errmsg(length));
  return {mapped, mapped + length};
}

std::string to_nfc(std::string_view text) {
  if (valid_utf8_length(text) < text.size()) return std::string(text);
  return normalize_unicode(text, NormalForm::nfc);
}

std::string lower_case(std::string_view text) {
  std::string result;
  if (is_ascii(text)) {  // most words and names are, and need no decoding
    for (const char letter : text)
      result += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    return result;
  }
  for (const std::string_view letter : split_characters(text)) {
    utf8proc_int32_t point = 0;
    const bool valid = utf8proc_iterate(bytes_of(letter), std::ssize(letter), &point) > 0;
    result += valid ? to_utf8(utf8proc_tolower(point)) : std::string(letter);
  }
  return result;
}

std::vector<std::string_view> split_at_spaces(std::string_view text) {
  static const Regex word(R"(\S+)");
  return word.find_all(text);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; !from.empty() && (at = text.find(from)) != std::string_view::npos;
       text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

Regex::Regex(const std::string& pattern, bool literal) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(bytes_of(pattern), pattern.size(),
                    PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP), &error, &offset, nullptr);
  if (code == nullptr)
    throw InputError("the pattern {} is not supported: {}", pattern, pcre_message(error));
  code_.reset(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // if that fails, it is interpreted
}

std::vector<Regex::Span> Regex::cut(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<Span> pieces;
  std::size_t at = 0;
  while (at < text.size()) {
    // The first call checks the whole text.
    const std::uint32_t options = PCRE2_NOTEMPTY | (at > 0 ? PCRE2_NO_UTF_CHECK : 0);
    const int status = pcre2_match(static_cast<const pcre2_code*>(code_.get()), bytes_of(text),
                                   text.size(), at, options, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0)
      throw InputError("cannot split the text \"{}\": {}", repair_utf8(text.substr(0, 60)),
                       pcre_message(status));
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
    if (range[0] > at) pieces.push_back({text.substr(at, range[0] - at), false});
    pieces.push_back({text.substr(range[0], range[1] - range[0]), true});
    at = range[1];
  }
  if (at < text.size()) pieces.push_back({text.substr(at), false});
  return pieces;
}

std::vector<std::string_view> Regex::find_all(std::string_view text) const {
  std::vector<std::string_view> matches;
  for (const Span& piece : cut(text)) {
    if (piece.matched) matches.push_back(piece.text);
  }
  return matches;
}

std::string Regex::replace(std::string_view text, std::string_view replacement) const {
  if (text.empty()) return "";
  std::string result(text.size() + 1, '\0');  // with room for PCRE2's closing NUL
  PCRE2_SIZE length = 0;
  const auto substitute = [&] {
    length = result.size();
    return pcre2_substitute(static_cast<const pcre2_code*>(code_.get()), bytes_of(text),
                            text.size(), 0,
                            PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH, nullptr,
                            nullptr, bytes_of(replacement), replacement.size(),
                            reinterpret_cast<PCRE2_UCHAR*>(result.data()), &length);
  };
  int status = substitute();
  if (status == PCRE2_ERROR_NOMEMORY) {  // `length` is now what it needs
    result.resize(length);
    status = substitute();
  }
  if (status < 0)
    throw InputError("cannot change the text \"{}\": {}", repair_utf8(text.substr(0, 60)),
                     pcre_message(status));
  result.resize(length);
  return result;
}

std::string Rewrites::operator()(std::string_view text) const {
  std::string result(text);
  for (const auto& [pattern, replacement] : rules_) result = pattern.replace(result, replacement);
  return result;
}

}  // namespace shardvox
