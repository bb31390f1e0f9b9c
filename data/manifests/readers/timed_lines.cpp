#include "data/manifests/readers/timed_lines.h"

#include <ranges>

#include "data/manifests/reader.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

std::vector<TimedLine> nonblank_lines(const std::string& content) {
  static const Regex line_end(R"(\r\n?)");
  // As on YouTube. The line's end moves behind the words, so that later lines keep their numbers.
  static const Regex time_on_its_own_line(R"((?m)^(\d+(:\d\d){1,2})\n(?=\D)(.*))");
  const std::string plain =
      time_on_its_own_line.replace(line_end.replace(content, "\n"), "$1 $3\n");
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

/// The lines that start with `lead`, with its first and last times taken out of their text.
std::vector<TimedLine> with_lead(const std::vector<TimedLine>& lines, const Regex& lead) {
  static const Regex time(R"(\d+(:\d+)*([.,]\d+)?)");
  std::vector<TimedLine> timed;
  for (const TimedLine& line : lines) {
    const std::vector<std::string_view> found = lead.find_all(line.text);
    if (found.empty()) continue;
    const std::vector<std::string_view> times = time.find_all(found.front());
    timed.push_back({.text = tidy_spaces(line.text.substr(found.front().size())),
                     .start = seconds_of(times.front()),
                     .end = seconds_of(times.back()),
                     .line = line.line});
  }
  return timed;
}

[[noreturn]] void refuse(const TimedLine& line, std::string_view fault) {
  throw InputError(
      "line {} ({:.40}) {}. Start each line with its start and its end in seconds, between tabs, "
      "or set data.trust_manifest=true if the numbers are spoken",
      line.line, tidy_spaces(line.text), fault);
}

/// A header or a wrapped line would otherwise make words of all the times.
void require_all_timed(const std::vector<TimedLine>& lines, const std::vector<TimedLine>& timed) {
  const auto odd = std::ranges::mismatch(lines, timed, {}, &TimedLine::line, &TimedLine::line).in1;
  if (odd != lines.end())
    refuse(*odd, fmt::format("does not start with times, as line {} does", timed.front().line));
}

/// ELAN's export has the tier's name first.
void refuse_times_in_later_cells(const std::vector<TimedLine>& lines) {
  static const Regex two_times(R"((\t\d+(:\d\d){0,2}([.,]\d+)?){2}(\t|$))");
  for (const TimedLine& line : lines) {
    if (two_times.occurs_in(line.text)) refuse(line, "has other cells before its times");
  }
}

/// Labels as a spreadsheet saves them, with quotes, exponents or another delimiter.
std::vector<TimedLine> with_times_in_other_cells(const std::vector<TimedLine>& lines) {
  constexpr std::string_view kNotSpoken = R"((?!\d+,\d+,[\d\s]))";  // "1,2,3" or "1,000,000"
  constexpr std::string_view kCell = R"("?\d+(:\d\d){0,2}([.,]\d+)?([eE][-+]\d+)?"?[,;\t])";
  static const Regex two_cells(fmt::format("^{}({}){{2}}", kNotSpoken, kCell));
  return with_lead(lines, two_cells);
}

/// "3:16" may be a verse and "9:00" a time of day. A recording's clock starts in its first minute,
/// or is written with more than minutes and seconds.
bool are_on_a_recordings_clock(const std::vector<TimedLine>& lines) {
  static const Regex clear_time(R"(^[\[(]?(0\d*:\d\d|\d+:\d\d([:.,]\d|\s*-?->|\t)))");
  return std::ranges::any_of(lines,
                             [](const TimedLine& line) { return clear_time.occurs_in(line.text); });
}

bool run_forwards(const std::vector<TimedLine>& lines) {
  return std::ranges::all_of(lines, [](const TimedLine& line) { return line.start <= line.end; });
}

std::vector<TimedLine> as_one_text(const std::vector<TimedLine>& lines) {
  std::string text;
  for (const TimedLine& line : lines) text += " " + line.text;
  return {{.text = tidy_spaces(text)}};
}

/// Spoken numbers may start a line too, but they neither span many samples nor begin at 0.
bool are_counts_of_samples(const std::vector<TimedLine>& lines) {
  constexpr double kFewestSamples = 1000;
  return !lines.empty() && run_forwards(lines) &&
         lines.back().end - lines.front().start >= kFewestSamples &&
         std::ranges::is_sorted(lines, {}, &TimedLine::start) &&
         (lines.size() > 1 || lines.front().start == 0);
}

}  // namespace

TimedText read_timed_lines(const std::string& content) {
  static const Regex with_tabs(R"(^\d+([.,]\d+)?\t\d+([.,]\d+)?(\t|$))");
  static const Regex with_spaces(R"(^\d+\.\d+ +\d+\.\d+( |$))");
  static const Regex on_a_clock(
      R"(^\[?\d+(:\d\d){1,2}([.,]\d+)?\s*(-->|->|-|\t)\s*\d+(:\d\d){1,2}([.,]\d+)?\]?)");
  static const Regex counts(R"(^\d+\s+\d+\s)");
  static const Regex start_alone(R"(^\(?\d+(:\d\d){1,2}([.,]\d+)?\)?(\s|$))");
  const std::vector<TimedLine> lines = nonblank_lines(content);
  const std::vector<TimedLine> counted = with_lead(lines, counts);
  const bool has_counts = are_counts_of_samples(counted);
  if (has_counts && counted.size() == lines.size()) return {as_one_text(counted)};
  const auto all_of = [&](const std::vector<TimedLine>& timed) {
    require_all_timed(lines, timed);
    return timed;
  };
  if (const auto labels = with_lead(lines, with_tabs); !labels.empty()) return {all_of(labels)};

  // A sentence may start with a price or a time of day, but hardly several lines of a file.
  const auto are_times = [](const std::vector<TimedLine>& timed) {
    return timed.size() > 1 || (timed.size() == 1 && timed.front().start < 1);
  };
  const bool has_clock = are_on_a_recordings_clock(lines);
  const std::vector<TimedLine> clocked = with_lead(lines, on_a_clock);
  if (has_clock && !clocked.empty()) {
    // Times in brackets are markup, which is also removed from a text that is taken whole.
    const bool are_markup = lines.front().text.starts_with('[');
    if (are_markup && (clocked.size() < lines.size() || !are_times(clocked))) return {};
    return {all_of(clocked)};
  }
  const std::vector<TimedLine> spaced = with_lead(lines, with_spaces);
  if (are_times(spaced) && run_forwards(spaced)) return {all_of(spaced)};
  const std::vector<TimedLine> started = with_lead(lines, start_alone);
  if (has_clock && started.size() > 1) return {as_one_text(all_of(started))};
  if (has_counts && counted.front().start == 0) require_all_timed(lines, counted);
  const std::vector<TimedLine> resaved = with_times_in_other_cells(lines);
  if (are_times(resaved)) refuse(lines.front(), "starts a table that a spreadsheet has saved");
  refuse_times_in_later_cells(lines);
  const bool has_pairs = !spaced.empty() || !clocked.empty() || !resaved.empty();
  return {.may_have_times = has_pairs || started.size() > 1};
}

}  // namespace shardvox::data
