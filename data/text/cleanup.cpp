#include "data/text/cleanup.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "io/unicode.h"

namespace shardvox::data {
namespace {

std::string replace(const io::Regex& pattern, std::string_view text, std::string_view with) {
  std::string result;
  for (const io::Regex::Piece& piece : pattern.cut(text))
    result += piece.matched ? with : piece.text;
  return result;
}

std::string drop_tags(std::string_view text) {
  static const io::Regex tag(R"(\[[^\[\]]{1,64}\]|<[^<>]{1,64}>)");
  return replace(tag, text, " ");
}

std::string nfkc(std::string_view text) {
  return io::normalize(text, /*compose=*/true, /*compatibility=*/true);
}

std::string lower(std::string_view text) {
  std::string result;
  for (const std::string_view letter : io::characters(text)) {
    utf8proc_int32_t point = 0;
    const bool valid = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(letter.data()),
                                        std::ssize(letter), &point) > 0;
    result += valid ? io::to_utf8(utf8proc_tolower(point)) : std::string(letter);
  }
  return result;
}

std::string drop_punctuation(std::string_view text) {
  static const io::Regex mark(R"(\p{P})");
  return replace(mark, text, "");
}

std::string join_chinese(std::string_view text) {
  static const io::Regex gap(
      R"((?<=[\p{Han}\x{3001}-\x{303F}\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF1F}])\s+(?=[\p{Han}\x{3001}-\x{303F}\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF1F}]))");
  return replace(gap, text, "");
}

using Step = std::pair<std::string_view, std::string (*)(std::string_view)>;
constexpr std::array kSteps{Step{"tags", drop_tags}, Step{"nfkc", nfkc}, Step{"lowercase", lower},
                            Step{"punctuation", drop_punctuation},
                            Step{"chinese_spaces", join_chinese}};

}  // namespace

std::string tidy_spaces(std::string_view text) {
  static const io::Regex spaces(R"(\s+)");
  std::string tidy = replace(spaces, text, " ");
  if (tidy.ends_with(' ')) tidy.pop_back();
  return tidy.starts_with(' ') ? tidy.substr(1) : tidy;
}

std::string Cleanup::operator()(std::string_view text) const {
  std::string result(text);
  for (const auto& [name, apply] : kSteps) {
    if (std::ranges::count(steps, name) > 0) result = apply(result);
  }
  return steps.empty() ? result : tidy_spaces(result);
}

void read_setting(const Given& given, Cleanup& field) {
  shardvox::read_setting(given, field.steps);
  for (const std::string& step : field.steps) {
    if (std::ranges::count(kSteps, step, &Step::first) == 0)
      given.refuse("a list of tags, nfkc, lowercase, punctuation and chinese_spaces");
  }
}

}  // namespace shardvox::data
