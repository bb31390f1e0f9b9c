#pragma once

#include <csv.h>
#include <cstdint>
#include <string>
#include <vector>

namespace shardvox::data {

/// Splits rows of CSV into cells, a line at a time, with libcsv. A quote counts only at the start
/// of a cell, and spaces around a cell are dropped.
class CsvParser {
 public:
  enum class Outcome : std::uint8_t {
    complete,
    open_quote,        ///< the row goes on in the next line
    text_after_quote,  ///< a quoted cell does not end at its closing quote
  };

  /// Without `quotes`, quotation marks are text like any other.
  CsvParser(char delimiter, bool quotes);
  ~CsvParser() { csv_free(&parser_); }
  CsvParser(const CsvParser&) = delete;
  CsvParser& operator=(const CsvParser&) = delete;

  /// `line` has no line end.
  Outcome add_line(std::string_view line);
  /// The cells so far. The next line starts a new row.
  std::vector<std::string> take_row();

 private:
  /// Returns how many bytes were accepted.
  std::size_t parse(std::string_view bytes, bool strict);

  csv_parser parser_{};
  bool quotes_;
  std::vector<std::string> cells_;
  bool row_ended_ = false;
};

}  // namespace shardvox::data
