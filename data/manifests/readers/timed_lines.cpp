#include "data/manifests/readers/timed_lines.h"

#include <ranges>

#include "data/manifests/reader.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

std::vector<TimedLine> nonblank_lines(const std::string& content) {
  static const Regex line_end(R"(\r\n?)");
  static const Regex time_on_its_own_line(R"((?m)^(\d+(:\d\d){1,2})\n(?=\D))");  // as on YouTube
  const std::string plain = time_on_its_own_line.replace(line_end.replace(content, "\n"), "$1 ");
  std::vector<TimedLine> lines;
  int number = 0;
  for (const auto line : std::views::split(plain, '\n')) {
    const std::string_view text = trim(std::string_view(line.begin(), line.end()));
    const bool holds_frequencies = text.starts_with("\\\t");  // of the label above, in Audacity
    number += 1;
    if (!text.empty() && !holds_frequencies)
      lines.push_back({.text = std::string(text), .line = number});
  }
  return lines;
}

/// For "12.5", "12,5" and "0:01:12.5".
double seconds_of(std::string_view time) {
  constexpr double kSixty = 60;
  const std::string with_point = replace_all(time, ",", ".");
  double seconds = 0;
  for (const auto part : std::views::split(with_point, ':'))
    seconds = seconds * kSixty + to_number(std::string_view(part.begin(), part.end())).value_or(0);
  return seconds;
}

/// The lines with their first and last times taken out of the text; none unless all start so.
std::vector<TimedLine> with_lead(std::vector<TimedLine> lines, const Regex& lead) {
  static const Regex time(R"(\d+(:\d+)*([.,]\d+)?)");
  for (TimedLine& line : lines) {
    const std::vector<std::string_view> found = lead.find_all(line.text);
    if (found.empty()) return {};
    const std::vector<std::string_view> times = time.find_all(found.front());
    line.start = seconds_of(times.front());
    line.end = seconds_of(times.back());
    line.text = tidy_spaces(line.text.substr(found.front().size()));
    if (line.end < line.start) return {};
  }
  return lines;
}

std::vector<TimedLine> as_one_text(const std::vector<TimedLine>& lines) {
  std::string text;
  for (const TimedLine& line : lines) text += " " + line.text;
  return {{.text = tidy_spaces(text)}};
}

/// Spoken numbers may start a line too, but they neither span many samples nor begin at 0.
bool are_counts_of_samples(const std::vector<TimedLine>& lines) {
  constexpr double kFewestSamples = 1000;
  return !lines.empty() && lines.back().end - lines.front().start >= kFewestSamples &&
         std::ranges::is_sorted(lines, {}, &TimedLine::start) &&
         (lines.size() > 1 || lines.front().start == 0);
}

}  // namespace

std::vector<TimedLine> read_timed_lines(const std::string& content) {
  static const Regex with_tabs(R"(^\d+([.,]\d+)?\t\d+[.,]\d+(\t|$))");
  static const Regex with_spaces(R"(^\d+\.\d+ +\d+\.\d+( |$))");
  static const Regex on_a_clock(
      R"(^\[?\d+(:\d\d){1,2}([.,]\d+)?\s*(-->|->|-|\t)\s*\d+(:\d\d){1,2}([.,]\d+)?\]?)");
  static const Regex counts(R"(^\d+\s+\d+\s)");
  static const Regex start_alone(R"(^\(?\d+(:\d\d){1,2}([.,]\d+)?\)?(\s|$))");
  const std::vector<TimedLine> lines = nonblank_lines(content);
  // A sentence may start with a price or a time of day, but hardly every line of a file.
  const bool has_several = lines.size() > 1;
  for (const Regex* lead : {&with_tabs, &on_a_clock, &with_spaces}) {
    std::vector<TimedLine> segments = with_lead(lines, *lead);
    const bool is_sure =
        lead == &with_tabs || has_several || (!segments.empty() && segments.front().start < 1);
    if (!segments.empty() && is_sure) return segments;
  }
  if (const auto counted = with_lead(lines, counts); are_counts_of_samples(counted))
    return as_one_text(counted);
  if (const auto started = with_lead(lines, start_alone); !started.empty() && has_several)
    return as_one_text(started);
  return {};
}

}  // namespace shardvox::data
