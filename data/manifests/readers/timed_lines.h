// A recording's text file whose lines start with times.
#pragma once

#include <string>
#include <vector>

namespace shardvox::data {

struct TimedLine {
  std::string text;
  double start = 0;
  double end = -1;  ///< negative if the text is of the whole recording
  int line = 0;
};

struct TimedText {
  std::vector<TimedLine> lines;  ///< empty if the file holds only words
  bool may_have_times = false;   ///< what starts its lines may be spoken, and is left as words
};

/// A segment for each line that gives its start and its end in seconds or on a clock, as Audacity's
/// labels do. Lines with only a start, or with TIMIT's or HTK's counts, give their words as one
/// text. Throws InputError if only some lines start with times, or if times stand in other cells.
TimedText read_timed_lines(const std::string& content);

}  // namespace shardvox::data
