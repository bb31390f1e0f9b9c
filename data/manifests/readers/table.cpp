#include "data/manifests/readers/table.h"

#include <algorithm>
#include <deque>

#include "data/manifests/flat_record.h"
#include "data/manifests/folders.h"
#include "data/manifests/readers/csv_parser.h"
#include "data/manifests/sources.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/unicode.h"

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
  static const Regex escaped(R"re(^"(?:[^"]*+"")++[^"]*+"$)re");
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
  ColumnConfig roles;                       ///< by the names in `columns`
  std::map<std::string, std::size_t> kept;  ///< the indices of ManifestConfig::columns
  std::string format =
      fmt::format("a table with {} between its cells", dump_json(std::string(1, delimiter)));
  bool names_ljspeech_clips = false;  ///< the audio's column has only NAME of wavs/NAME.wav

  /// Spreadsheets that separate by semicolons write decimal commas.
  bool has_decimal_comma(const std::string& name, const std::string& cell) const {
    static const Regex decimal(R"(^-?\d+,\d+$)");
    if (delimiter != ';') return false;
    const auto is_named = [&](Role role) { return roles[role] == name; };
    const bool is_time =
        is_time_name(name) ||
        std::ranges::any_of(std::array{Role::start, Role::end, Role::duration}, is_named);
    return is_time && decimal.occurs_in(cell);
  }

  void read(const Row& row, ParseReport& report, ParsedUtterance& utterance) const {
    if (row.outcome == CsvParser::Outcome::open_quote) throw InputError("a quote is never closed");
    if (row.outcome == CsvParser::Outcome::text_after_quote)
      throw InputError(
          "text follows a closing quote; put the whole cell in quotes, and double the quotes in "
          "it");
    Cells cells = row.cells;
    while (cells.size() > columns.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() > columns.size())
      throw InputError("the row has {} and the header {}; put a cell with '{}' in it in quotes",
                       count_of(cells.size(), "cell"), columns.size(), delimiter);

    for (const auto& [name, index] : kept)
      utterance.columns[name] = index < cells.size() ? trim(cells[index]) : "";

    Json record = Json::object();
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string& name = columns[i];
      std::string& cell = cells[i];
      if (!quotes && is_escaped(cell)) cell = split_line(cell, delimiter).front();
      if (has_decimal_comma(name, cell)) std::ranges::replace(cell, ',', '.');
      if (!name.empty() && (!cell.empty() || name == roles[Role::text]))
        record[name] = std::move(cell);
    }
    const JsonObject object(std::move(record), "");
    Fields fields(object, roles, report);
    fields.note_format(format);
    if (!fields.find(Role::audio, {})) throw InputError("the audio's path is empty");
    read_flat(fields, Origin::table, utterance);
    fields.leave_the_rest();
    if (names_ljspeech_clips) utterance.audio.path = "wavs/" + utterance.audio.path + ".wav";
  }
};

bool names_audio_file(std::string_view line) {
  static const Regex suffix(R"(\.\K\w+)");
  return std::ranges::any_of(suffix.find_all(line), [](std::string_view each) {
    return is_audio_suffix(lower_case(each));
  });
}

/// A cell may have several lines, but only one line of a row names an audio file.
bool swallows_rows(std::string_view row) {
  static const Regex line(R"([^\n]+)");
  if (row.find('\n') == std::string_view::npos) return false;
  return std::ranges::count_if(line.find_all(row), names_audio_file) > 1;
}

/// The rows below a header.
class Rows {
 public:
  Rows(std::shared_ptr<TextStream> stream, const TableLayout& layout)
      : stream_(std::move(stream)),
        parser_(layout.delimiter, layout.quotes),
        quotes_(layout.quotes),
        filler_(std::string(" \t\"") + layout.delimiter) {}

  /// For a table with no header, whose first lines have been read.
  void put_back(TextStream::Record record) { put_back_.push_back(std::move(record)); }

  /// Leaves out the rows of empty cells that spreadsheets write.
  std::optional<Row> next() {
    if (!put_back_.empty()) {
      Row row = complete(put_back_.front());
      put_back_.pop_front();
      return row;
    }
    while (std::optional<TextStream::Record> record = stream_->line()) {
      Row row = complete(std::move(*record));
      if (row.text.find_first_not_of(filler_) != std::string::npos) return row;
    }
    return std::nullopt;
  }

 private:
  /// Adds the further lines of any cell that has several.
  Row complete(TextStream::Record record) {
    CsvParser::Outcome outcome = parser_.add_line(record.text);
    while (quotes_ && outcome == CsvParser::Outcome::open_quote) {
      const std::optional<TextStream::Record> more = stream_->any_line();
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

  std::shared_ptr<TextStream> stream_;
  CsvParser parser_;
  bool quotes_;
  std::string filler_;
  std::deque<TextStream::Record> put_back_;
};

std::string column_name(std::string_view cell) {
  std::string name = lower_case(tidy_spaces(cell));
  std::ranges::replace(name, ' ', '_');
  return name;
}

Cells candidates(const TableLayout& layout, Role role, Names usual) {
  const ColumnConfig& roles = layout.roles;
  Cells found;
  std::ranges::copy_if(layout.columns, std::back_inserter(found), [&](const std::string& name) {
    if (!roles[role].empty()) return name == roles[role];
    return std::ranges::count(usual, name) > 0 && !roles.ignores(name) &&
           std::ranges::count(roles.named, name) == 0;
  });
  return found;
}

Cells audio_candidates(const TableLayout& layout) {
  Cells found = candidates(layout, Role::audio, audio_names());
  if (found.size() > 1) std::erase(found, "source");  // then it says where the data is from
  return found.empty() ? candidates(layout, Role::audio, rare_audio_names()) : found;
}

/// In Common Voice's tables, and in lists with pipes, a quote is part of the sentence.
bool has_quoted_cells(const TableLayout& layout, const std::string& header) {
  const auto has = [&](const char* name) { return std::ranges::count(layout.columns, name) > 0; };
  if (header.find('"') != std::string::npos) return true;
  const bool is_common_voice = layout.delimiter == '\t' && (has("sentence") || has("prompt_id"));
  return !is_common_voice && layout.delimiter != '|';
}

std::optional<TableLayout> as_header(const std::string& line, const ManifestConfig& config) {
  if (line.size() >= kMaxHeaderBytes || valid_utf8_length(line) < line.size()) return std::nullopt;
  for (const char delimiter : {'\t', ',', ';', '|'}) {
    TableLayout layout{.delimiter = delimiter, .roles = with_column_names(config.roles)};
    for (std::string& cell : split_line(line, delimiter)) {
      std::erase(cell, '"');
      layout.columns.push_back(column_name(cell));
    }
    if (layout.columns.size() < (config.audio_only ? 1 : 2) || audio_candidates(layout).empty())
      continue;
    layout.quotes = has_quoted_cells(layout, line);
    return layout;
  }
  return std::nullopt;
}

/// LJSpeech has no header. Its rows are a clip's name, the text as printed and the text as spoken.
std::optional<TableLayout> as_ljspeech(const std::string& line, const fs::path& folder,
                                       const ManifestConfig& config) {
  const std::size_t bar = line.find('|');
  const fs::path base = config.audio_root.empty() ? folder : config.audio_root;
  const fs::path clip = base / "wavs" / (line.substr(0, bar) + ".wav");
  if (bar == std::string::npos || !present(as_on_disk(clip))) return std::nullopt;
  TableLayout layout{.delimiter = '|',
                     .quotes = false,
                     .columns = {"id", "transcription", "normalized_transcription"},
                     .roles = with_column_names(config.roles),
                     .format = "LJSpeech",
                     .names_ljspeech_clips = true};
  if (std::ranges::count(line, '|') == 1) layout.columns.pop_back();
  layout.roles[Role::audio] = "id";
  if (layout.roles[Role::text].empty()) layout.roles[Role::text] = layout.columns.back();
  return layout;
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
  layout.roles[Role::audio] = only(audio_candidates(layout), "audio");
  if (!config.audio_only)
    layout.roles[Role::text] = only(candidates(layout, Role::text, text_names()), "text");
  for (const std::string& name : config.columns) {
    const auto column = std::ranges::find(layout.columns, column_name(name));
    if (column != layout.columns.end()) layout.kept[name] = column - layout.columns.begin();
  }
}

/// A line above the first whose clip is there: a row that lacks its clip, unless it is a header.
bool is_ljspeech_row(const std::string& line) {
  if (line.find('|') == std::string::npos || valid_utf8_length(line) < line.size()) return false;
  return std::ranges::none_of(split_line(line, '|'), [](const std::string& cell) {
    return std::ranges::count(text_names(), column_name(cell)) > 0;
  });
}

}  // namespace

ColumnConfig with_column_names(ColumnConfig roles) {
  for (std::string& name : roles.named) name = column_name(name);
  for (std::string& name : roles.ignored) name = column_name(name);
  return roles;
}

ChunkReader read_table(const std::shared_ptr<TextStream>& stream, const ManifestConfig& config) {
  std::vector<TextStream::Record> passed;
  while (std::ssize(passed) < kMaxTitleLines) {
    const auto line = stream->line();
    if (!line) break;
    std::optional<TableLayout> layout =
        as_ljspeech(line->text, fs::path(stream->name()).parent_path(), config);
    if (!layout) layout = as_header(line->text, config);
    if (!layout) {
      passed.push_back(*line);
      continue;
    }
    choose_columns(*layout, config, fmt::format("{}:{}", stream->name(), line->line));
    const auto rows = std::make_shared<Rows>(stream, *layout);
    if (layout->names_ljspeech_clips) {
      for (const TextStream::Record& above : passed) {
        if (is_ljspeech_row(above.text)) rows->put_back(above);
      }
      rows->put_back(*line);
    }
    return read_records<Row>(
        stream->name(), [rows] { return rows->next(); },
        std::bind_front(&TableLayout::read, *layout));
  }
  if (passed.empty()) throw InputError("{} holds no utterances", stream->name());
  const TextStream::Record& first = passed.front();
  if (valid_utf8_length(first.text) < first.text.size())
    throw InputError(
        "{}:{}: this is not UTF-8 text. Give a manifest saved as UTF-8; a workbook must be saved "
        "as CSV",
        stream->name(), first.line);
  throw InputError(
      "{}:{}: \"{:.80}\" is not JSON, the name of a file that exists, or a table's header with a "
      "column such as file_name. Correct it, or name the columns with data.audio_column and "
      "data.text_column",
      stream->name(), first.line, first.text);
}

}  // namespace shardvox::data
