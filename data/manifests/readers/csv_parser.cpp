#include "data/manifests/readers/csv_parser.h"
#include "engine/base/text/ascii.h"

namespace shardvox::data {
namespace {

constexpr unsigned char kNotInUtf8 = 0xFF;

}  // namespace

CsvParser::CsvParser(char delimiter, bool quotes) : quotes_(quotes) {
  csv_init(&parser_, 0);
  csv_set_delim(&parser_, delimiter);
  // Only spaces may come before an opening quote. After a tab, a quote is text.
  csv_set_space_func(&parser_, [](unsigned char letter) { return letter == ' ' ? 1 : 0; });
  if (!quotes) csv_set_quote(&parser_, kNotInUtf8);
}

std::size_t CsvParser::parse(std::string_view bytes, bool strict) {
  const auto on_cell = [](void* text, std::size_t size, void* self) {
    std::string_view cell(static_cast<const char*>(text), size);
    if (cell.starts_with('\t') || cell.ends_with('\t')) cell = trim(cell);
    static_cast<CsvParser*>(self)->cells_.emplace_back(cell);
  };
  const auto on_row = [](int /*terminator*/, void* self) {
    static_cast<CsvParser*>(self)->row_ended_ = true;
  };
  csv_set_opts(&parser_, CSV_REPALL_NL | (strict ? CSV_STRICT : 0));
  const std::size_t accepted =
      csv_parse(&parser_, bytes.data(), bytes.size(), on_cell, on_row, this);
  if (csv_error(&parser_) == CSV_ENOMEM) throw std::bad_alloc();
  return accepted;
}

CsvParser::Outcome CsvParser::add_line(std::string_view line) {
  while (true) {
    line.remove_prefix(parse(line, /*strict=*/quotes_));
    if (line.empty()) break;
    if (parser_.quoted != 0) {
      if (!line.starts_with('\t')) return Outcome::text_after_quote;
      line.remove_prefix(1);
      continue;
    }
    // Strict parsing also stops at a quote inside a plain cell, as in: he said "no". That is text.
    line.remove_prefix(parse(line.substr(0, 1), /*strict=*/false));
  }
  parse("\n", /*strict=*/false);
  return row_ended_ ? Outcome::complete : Outcome::open_quote;
}

std::vector<std::string> CsvParser::take_row() {
  csv_fini(&parser_, nullptr, nullptr, nullptr);  // drops any cell that was left open
  row_ended_ = false;
  std::vector<std::string> cells;
  cells.swap(cells_);
  return cells;
}

}  // namespace shardvox::data
