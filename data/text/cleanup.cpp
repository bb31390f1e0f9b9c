#include "data/text/cleanup.h"

#include <algorithm>
#include <array>

#include "data/text/languages.h"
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

/// In these languages the small letter of I has no dot.
bool is_turkic(const KnownLanguage& language) {
  return language.code == "tr" || language.code == "az";
}

bool has_turkic_case(std::string_view text, std::string_view own, std::string_view fallback) {
  static const Regex turkic_letter("[ıİğĞ]");
  const KnownLanguage* language = find_language(own);
  if (language == nullptr) language = find_language(fallback);
  return language != nullptr ? is_turkic(*language) : turkic_letter.occurs_in(text);
}

using Step = std::pair<std::string_view, std::string (*)(std::string_view)>;
constexpr std::array kSteps{
    Step{"tags", drop_tags}, Step{"nfkc", nfkc}, Step{"lowercase", lower_case_words},
    Step{"punctuation", drop_punctuation}, Step{"chinese_spaces", join_chinese}};

}  // namespace

std::string tidy_spaces(std::string_view text) {
  static const Regex spaces(R"(\s+)");
  std::string tidy = spaces.replace(text, " ");
  if (tidy.ends_with(' ')) tidy.pop_back();
  return tidy.starts_with(' ') ? tidy.substr(1) : tidy;
}

std::string lower_case_words(std::string_view text) {
  static const Regex last_sigma(R"((\p{L&}[\p{Mn}'’.:]*)Σ(?![\p{Mn}'’.:]*\p{L&}))");
  return lower_case(last_sigma.replace(text, "$1ς"));
}

std::string plain_words(std::string_view text) {
  return tidy_spaces(drop_punctuation(lower_case_words(to_nfc(text))));
}

std::string_view Cleanup::case_rules() const {
  const KnownLanguage* known = has("lowercase") ? find_language(language) : nullptr;
  if (known == nullptr) return "by the letters";
  return is_turkic(*known) ? "Turkic" : "usual";
}

Cleanup Cleanup::as_for(std::string_view text, std::string_view own_language) const {
  Cleanup copy = *this;
  copy.language = has_turkic_case(text, own_language, language) ? "tr" : "en";
  return copy;
}

std::string Cleanup::operator()(std::string_view text, std::string_view own_language) const {
  // An accent may be one character with its letter or one of its own, and looks the same.
  std::string result = for_scoring ? to_nfc(text) : std::string(text);
  if (has(kWhisperBasic)) result = whisper_basic(result);
  if (has(kWhisperEnglish)) result = whisper_english(result, *spellings);
  static const Rewrites turkic_capitals{{"I\u0307|İ", "i"}, {"I", "ı"}};
  if (has("lowercase") && has_turkic_case(result, own_language, language))
    result = turkic_capitals(result);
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
