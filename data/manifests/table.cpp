#include "data/manifests/table.h"

#include <algorithm>

#include "data/manifests/csv_parser.h"
#include "data/manifests/json_records.h"
#include "engine/base/ascii.h"
#include "io/unicode.h"

namespace shardvox::data {
namespace {

using Cells = std::vector<std::string>;

constexpr int kMaxTitleLines = 10;

constexpr std::size_t kMaxHeaderBytes = 1 << 14;

/// One line's cells. If its quotes make no sense as CSV, they are text.
Cells split_line(std::string_view line, char delimiter) {
  CsvParser quoting(delimiter, /*quotes=*/true);
  if (quoting.add_line(line) == CsvParser::Outcome::complete) return quoting.take_row();
  CsvParser literal(delimiter, /*quotes=*/false);
  literal.add_line(line);
  return literal.take_row();
}

/// Whether a spreadsheet has quoted a cell for the quotes in it, as no sentence is written.
bool is_escaped(std::string_view cell) {
  static const io::Regex escaped(R"re(^"(?:[^"]*+"")++[^"]*+"$)re");
  return cell.starts_with('"') && escaped.cut(cell).front().matched;
}

struct Row {
  std::string text;
  int64_t line;
  Cells cells;
  CsvParser::Outcome outcome;
};

/// What a table's header says.
struct TableLayout {
  char delimiter = ',';
  bool quotes = true;
  Cells columns;
  std::string audio;  ///< the columns that hold these two
  std::string text;
  std::map<std::string, std::size_t> kept;  ///< the places of ManifestConfig::columns

  void read(const Row& row, Utterance& utterance) const {
    if (row.outcome == CsvParser::Outcome::open_quote) throw InputError("a quote is never closed");
    if (row.outcome == CsvParser::Outcome::text_after_quote)
      throw InputError(
          "text follows a closing quote; put the whole cell in quotes, and double the quotes in "
          "it");
    Cells cells = row.cells;
    while (cells.size() > columns.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() > columns.size())
      throw InputError(
          "the row has {} cells and the header {}; put a cell with '{}' in it in quotes",
          cells.size(), columns.size(), delimiter);

    for (const auto& [name, place] : kept)
      utterance.columns[name] = place < cells.size() ? trim(cells[place]) : "";

    Json record = Json::object();
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string& name = columns[i];
      std::string& cell = cells[i];
      if (!quotes && is_escaped(cell)) cell = split_line(cell, delimiter).front();
      // Spreadsheets that separate by semicolons write decimal commas.
      if (delimiter == ';' &&
          (name == "start" || name == "end" || name == "offset" || name == "duration"))
        std::ranges::replace(cell, ',', '.');
      if (!cell.empty() || name == text) record[name] = std::move(cell);
    }
    if (!record.contains("start") && !record.contains("offset") && audio != "audio_filepath")
      record.erase("duration");  // its unit varies
    read_flat({std::move(record), ""}, audio, text, utterance);
  }
};

/// A cell may have several lines, but a row names only one audio file.
bool swallows_rows(std::string_view row) {
  static const io::Regex file(R"((?i)\.(wav|flac|mp3|ogg|opus|sph|m4a|aac|webm|wma|amr)\b)");
  if (row.find('\n') == std::string_view::npos) return false;
  return std::ranges::count(file.cut(row), true, &io::Regex::Piece::matched) > 1;
}

/// The rows below a header.
class Rows {
 public:
  Rows(std::shared_ptr<io::TextStream> stream, const TableLayout& layout)
      : stream_(std::move(stream)),
        parser_(layout.delimiter, layout.quotes),
        quotes_(layout.quotes),
        filler_(std::string(" \t\"") + layout.delimiter) {}

  /// Leaves out the rows of empty cells that spreadsheets write.
  std::optional<Row> next() {
    while (std::optional<io::TextStream::Record> record = stream_->line()) {
      Row row = complete(std::move(*record));
      if (row.text.find_first_not_of(filler_) != std::string::npos) return row;
    }
    return std::nullopt;
  }

 private:
  /// Adds the further lines of any cell that has several.
  Row complete(io::TextStream::Record record) {
    CsvParser::Outcome outcome = parser_.add_line(record.text);
    while (quotes_ && outcome == CsvParser::Outcome::open_quote) {
      const std::optional<io::TextStream::Record> more = stream_->any_line();
      if (!more) break;
      record.text += '\n' + more->text;
      stream_->check_size(record);
      outcome = parser_.add_line(more->text);
    }
    if (swallows_rows(record.text))
      throw InputError(
          "{}:{}: a quote opens here and takes in the rows below; put that cell in quotes, and "
          "double the quotes in it",
          stream_->name(), record.line);
    return {std::move(record.text), record.line, parser_.take_row(), outcome};
  }

  std::shared_ptr<io::TextStream> stream_;
  CsvParser parser_;
  bool quotes_;
  std::string filler_;
};

std::string column_name(std::string_view cell) {
  std::string name = lower_case(tidy_spaces(cell));
  std::ranges::replace(name, ' ', '_');
  return name;
}

Cells candidates(const Cells& columns, const std::string& named, bool (*usual)(std::string_view)) {
  Cells found;
  std::ranges::copy_if(columns, std::back_inserter(found), [&](const std::string& name) {
    return named.empty() ? usual(name) : name == column_name(named);
  });
  return found;
}

std::optional<TableLayout> as_header(const std::string& line, const ManifestConfig& config) {
  if (line.size() >= kMaxHeaderBytes) return std::nullopt;
  for (const char delimiter : {'\t', ',', ';', '|'}) {
    TableLayout layout{delimiter};
    for (std::string& cell : split_line(line, delimiter)) {
      std::erase(cell, '"');
      layout.columns.push_back(column_name(cell));
    }
    if (layout.columns.size() < (config.audio_only ? 1 : 2) ||
        candidates(layout.columns, config.audio_column, names_audio).empty())
      continue;
    // Common Voice's quotes are part of the sentence.
    layout.quotes = delimiter != '\t' || line.find('"') != std::string::npos ||
                    std::ranges::count(layout.columns, "sentence") == 0;
    return layout;
  }
  return std::nullopt;
}

void choose_columns(TableLayout& layout, const ManifestConfig& config, const std::string& where) {
  const auto only = [&](const Cells& found, const char* what) {
    if (found.size() == 1) return found.front();
    throw InputError("{}: {} of the columns {} can be the {}; name one with data.{}_column", where,
                     found.empty() ? "none" : "more than one",
                     list_some(found.empty() ? layout.columns : found), what, what);
  };
  for (const std::string& name : layout.columns) {
    if (!name.empty() && std::ranges::count(layout.columns, name) > 1)
      throw InputError("{}: the column {} is repeated; keep one", where, name);
  }
  Cells audio = candidates(layout.columns, config.audio_column, names_audio);
  if (audio.size() > 1) std::erase(audio, "source");  // then it says where the data is from
  layout.audio = only(audio, "audio");
  if (!config.audio_only)
    layout.text = only(candidates(layout.columns, config.text_column, names_text), "text");
  for (const std::string& name : config.columns) {
    const auto column = std::ranges::find(layout.columns, column_name(name));
    if (column != layout.columns.end()) layout.kept[name] = column - layout.columns.begin();
  }
}

}  // namespace

ChunkReader read_table(const std::shared_ptr<io::TextStream>& stream,
                       const ManifestConfig& config) {
  std::optional<io::TextStream::Record> first;
  for (int tried = 0; tried < kMaxTitleLines; ++tried) {
    const auto line = stream->line();
    if (!line) break;
    if (!first) first = line;
    std::optional<TableLayout> layout = as_header(line->text, config);
    if (!layout) continue;
    choose_columns(*layout, config, fmt::format("{}:{}", stream->name(), line->line));
    return read_records<Row>(
        stream->name(), [rows = std::make_shared<Rows>(stream, *layout)] { return rows->next(); },
        std::bind_front(&TableLayout::read, *layout));
  }
  if (!first) throw InputError("{} holds no utterances", stream->name());
  if (valid_utf8_length(first->text) < first->text.size())
    throw InputError(
        "{}:{}: this is not UTF-8 text. Give a manifest saved as UTF-8; a workbook must be saved "
        "as CSV",
        stream->name(), first->line);
  throw InputError(
      "{}:{}: \"{:.80}\" is not JSON, the name of a file that exists, or a table's header with a "
      "column such as file_name. Correct it, or name the columns with data.audio_column and "
      "data.text_column",
      stream->name(), first->line, first->text);
}

}  // namespace shardvox::data
