#include "data/text/cleanup.h"

#include <algorithm>
#include <array>

#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

std::string drop_tags(std::string_view text) {
  static const Regex tag(R"(\[[^\[\]]{1,64}\]|<[^<>]{1,64}>)");
  return tag.replace(text, " ");
}

std::string nfkc(std::string_view text) {
  return normalize_unicode(text, NormalForm::nfkc);
}

std::string drop_punctuation(std::string_view text) {
  static const Regex mark(R"(\p{P})");
  return mark.replace(text, "");
}

std::string join_chinese(std::string_view text) {
  static const Regex gap(
      R"((?<=[\p{Han}\x{3001}-\x{303F}\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF1F}])\s+(?=[\p{Han}\x{3001}-\x{303F}\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF1F}]))");
  return gap.replace(text, "");
}

using Step = std::pair<std::string_view, std::string (*)(std::string_view)>;
constexpr std::array kSteps{Step{"tags", drop_tags}, Step{"nfkc", nfkc},
                            Step{"lowercase", lower_case}, Step{"punctuation", drop_punctuation},
                            Step{"chinese_spaces", join_chinese}};

}  // namespace

std::string tidy_spaces(std::string_view text) {
  static const Regex spaces(R"(\s+)");
  std::string tidy = spaces.replace(text, " ");
  if (tidy.ends_with(' ')) tidy.pop_back();
  return tidy.starts_with(' ') ? tidy.substr(1) : tidy;
}

std::string plain_words(std::string_view text) {
  return tidy_spaces(drop_punctuation(lower_case(to_nfc(text))));
}

std::string Cleanup::operator()(std::string_view text) const {
  // An accent may be one character with its letter or one of its own, and looks the same.
  std::string result = for_scoring ? to_nfc(text) : std::string(text);
  if (has(kWhisperBasic)) result = whisper_basic(result);
  if (has(kWhisperEnglish)) result = whisper_english(result, *spellings);
  for (const auto& [name, apply] : kSteps) {
    if (has(name)) result = apply(result);
  }
  return steps.empty() ? result : tidy_spaces(result);
}

void read_setting(const Given& given, Cleanup& field) {
  shardvox::read_setting(given, field.steps);
  for (const std::string& step : field.steps) {
    const bool is_whispers = step == Cleanup::kWhisperBasic || step == Cleanup::kWhisperEnglish;
    if (std::ranges::count(kSteps, step, &Step::first) > 0 || (is_whispers && field.for_scoring))
      continue;
    given.refuse(fmt::format("a list of {}tags, nfkc, lowercase, punctuation and chinese_spaces",
                             field.for_scoring ? "whisper_basic, whisper_english, " : ""));
  }
}

}  // namespace shardvox::data
