#include "data/manifests/table.h"

#include <algorithm>

#include "engine/base/ascii.h"
#include "data/manifests/json_records.h"
#include "io/unicode.h"

namespace shardvox::data {
namespace {

using Cells = std::vector<std::string>;

constexpr int kMaxTitleLines = 10;

/// Appends a quoted cell's content, and returns what follows it.
std::string_view unquote(std::string_view rest, std::string& cell) {
  do {
    const std::size_t close = rest.find('"', 1);
    if (close == std::string_view::npos) throw InputError("a quote is never closed");
    cell += rest.substr(1, close - 1);
    rest.remove_prefix(close + 1);
    if (rest.starts_with('"')) cell += '"';
  } while (rest.starts_with('"'));
  return rest;
}

/// Whether a spreadsheet has quoted a cell for the quotes in it, as no sentence is written.
bool is_escaped(std::string_view cell) {
  static const io::Regex escaped(R"re(^"(?:[^"]*+"")++[^"]*+"$)re");
  return escaped.cut(cell).front().matched;
}

struct Layout {
  char delimiter = ',';
  bool quotes = true;
  Cells columns;
  std::string audio;
  std::string text;

  Cells split(std::string_view rest) const {
    Cells cells;
    while (true) {
      std::string& cell = cells.emplace_back();
      rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
      const bool quoted =
          rest.starts_with('"') && (quotes || is_escaped(rest.substr(0, rest.find(delimiter))));
      if (quoted) rest = unquote(rest, cell);
      const std::size_t end = rest.find(delimiter);
      if (quoted && !trim(rest.substr(0, end)).empty())
        throw InputError(
            "text follows a closing quote; put the whole cell in quotes, and double the quotes in "
            "it");
      cell += trim(rest.substr(0, end));
      if (end == std::string_view::npos) return cells;
      rest.remove_prefix(end + 1);
    }
  }

  void read(const std::string& row, Utterance& utterance) const {
    Cells cells = split(row);
    while (cells.size() > columns.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() > columns.size())
      throw InputError(
          "the row has {} cells and the header {}; put a cell with '{}' in it in quotes",
          cells.size(), columns.size(), delimiter);
    Json record = Json::object();
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string& name = columns[i];
      // Spreadsheets that separate by semicolons write decimal commas.
      if (delimiter == ';' &&
          (name == "start" || name == "end" || name == "offset" || name == "duration"))
        std::ranges::replace(cells[i], ',', '.');
      if (!cells[i].empty()) record[name] = std::move(cells[i]);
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

std::optional<Layout> as_header(const std::string& line, const ManifestConfig& config) {
  for (const char delimiter : {'\t', ',', ';', '|'}) {
    Layout layout{delimiter, false};
    for (std::string& cell : layout.split(line)) {
      std::erase(cell, '"');
      layout.columns.push_back(column_name(cell));
    }
    if (layout.columns.size() < 2 ||
        candidates(layout.columns, config.audio_column, names_audio).empty())
      continue;
    // Common Voice's quotes are part of the sentence.
    layout.quotes = delimiter != '\t' || line.find('"') != std::string::npos ||
                    std::ranges::count(layout.columns, "sentence") == 0;
    return layout;
  }
  return std::nullopt;
}

void choose_columns(Layout& layout, const ManifestConfig& config, const std::string& where) {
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
  layout.text = only(candidates(layout.columns, config.text_column, names_text), "text");
}

}  // namespace

ChunkReader read_table(const std::shared_ptr<io::TextStream>& stream, const ManifestConfig& config) {
  std::optional<io::TextStream::Record> first;
  for (int tried = 0; tried < kMaxTitleLines; ++tried) {
    const auto line = stream->line();
    if (!line) break;
    if (!first) first = line;
    std::optional<Layout> layout =
        line->text.size() < 1 << 14 ? as_header(line->text, config) : std::nullopt;
    if (!layout) continue;
    choose_columns(*layout, config, fmt::format("{}:{}", stream->name(), line->line));
    const auto next = [stream, layout = *layout, blank = std::string(" \t\"") + layout->delimiter] {
      while (true) {
        auto row = layout.quotes ? stream->row(layout.delimiter) : stream->line();
        if (row && swallows_rows(row->text))
          throw InputError(
              "{}:{}: a quote opens here and takes in the rows below; put that cell in quotes, and "
              "double the quotes in it",
              stream->name(), row->line);
        if (!row || row->text.find_first_not_of(blank) != std::string::npos) return row;
      }
    };
    return read_records(stream, next,
                        [layout = *layout](const std::string& row, Utterance& utterance) {
                          layout.read(row, utterance);
                        });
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
