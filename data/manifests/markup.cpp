#include "data/manifests/markup.h"

#include "data/text/cleanup.h"
#include "data/text/languages.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

/// NIST's marks, which TED-LIUM has too, and GigaSpeech's.
bool marks_an_excluded_stretch(const std::string& text) {
  static const Regex mark(
      R"(^\s*((?i:ignore_time_segment_in_scoring|inter_segment_gap)|<(SIL|MUSIC|NOISE|OTHER)>)\s*$)");
  return mark.occurs_in(text);
}

/// As in <|startoftranscript|><|nl|><|transcribe|>, or SenseVoice's <|zh|><|NEUTRAL|><|Speech|>.
/// One such token alone may be dictated, and stays text unless a timestamp token follows it.
bool remove_leading_tokens(Utterance& utterance) {
  static const Regex tokens(R"(^\s*((<\|\w+\|>){2,}|<\|\w+\|>(?=\s*<\|\d+\.\d+\|>)))");
  static const Regex name(R"(\w+)");
  static const Regex end(R"(<\|endoftext\|>\s*$)");
  const std::vector<std::string_view> lead = tokens.find_all(utterance.text);
  if (lead.empty()) return false;
  for (const std::string_view word : name.find_all(lead.front())) {
    if (utterance.language.from_column.empty() && find_language(word) != nullptr)
      utterance.language.from_column = word;
  }
  utterance.text = end.replace(utterance.text.substr(lead.front().size()), "");
  return true;
}

/// "[3:16]" may be a verse or a score. It is a time if it starts the text, or beside a clearer one.
bool has_times_in_brackets(const std::string& text) {
  static const Regex clear_time(
      R"(^\s*\[\d+:\d\d|\[0\d*:\d\d|\[\d+:\d\d([:.,]\d|\s*(-->|->|-)\s*\d+:))");
  return clear_time.occurs_in(text);
}

}  // namespace

void remove_markup(Utterance& utterance, ParseReport& report) {
  constexpr std::string_view kStartsOfMarkup = "<[_";
  if (utterance.text.find_first_of(kStartsOfMarkup) == std::string::npos) return;
  if (marks_an_excluded_stretch(utterance.text)) {
    utterance.is_excluded = true;
    report.conversions.insert("stretches that are marked not to be used are left out");
    return;
  }
  const auto rewrite = [&](const Rewrites& rules, const char* conversion) {
    const std::string changed = rules(utterance.text);
    if (changed == utterance.text) return;
    utterance.text = tidy_spaces(changed);
    report.conversions.insert(conversion);
  };
  static const Rewrites times{{R"(<\|\d+\.\d+\|>(\s*<\|endoftext\|>\s*$)?)", " "},
                              {R"(\[\d+\.\d+s? -> \d+\.\d+s?\])", " "}};
  static const Rewrites clock_times{
      {R"(\[\d+(:\d\d){1,2}([.,]\d+)?(\s*(-->|->|-)\s*\d+(:\d\d){1,2}([.,]\d+)?)?\])", " "}};
  static const Rewrites punctuation{{R"(\s*<COMMA>)", ","},
                                    {R"(\s*<PERIOD>)", "."},
                                    {R"(\s*<QUESTIONMARK>)", "?"},
                                    {R"(\s*<EXCLAMATIONPOINT>)", "!"}};
  if (remove_leading_tokens(utterance))
    report.conversions.insert("the tokens before transcripts are removed");
  rewrite(times, "the times in transcripts are removed");
  if (has_times_in_brackets(utterance.text))
    rewrite(clock_times, "the times in transcripts are removed");
  rewrite(punctuation, "the names of punctuation become its marks");
}

}  // namespace shardvox::data
