#include "data/manifests/readers/row_groups.h"

#include <deque>

#include "data/arrow/arrow_file.h"
#include "data/manifests/readers/json_records.h"

namespace shardvox::data {
namespace {

void require_one_text(const Json& row, const ManifestConfig& config, const fs::path& file) {
  if (config.audio_only || !config.roles[Role::text].empty()) return;
  std::vector<std::string> texts;
  for (const std::string_view name : text_names()) {
    if (row.contains(name) && row.at(name).is_string() && !config.roles.ignores(name))
      texts.emplace_back(name);
  }
  if (texts.size() > 1)
    throw InputError(
        "{}: more than one of the columns {} can be the text; name one with data.text_column",
        file.string(), list_some(texts));
}

/// Where a row group lies.
struct GroupLocation {
  fs::path file;
  int64_t group = 0;
  int64_t first_row = 0;
};

std::deque<GroupLocation> groups_with_rows(const fs::path& file) {
  std::deque<GroupLocation> groups;
  GroupLocation location{file};
  for (const int64_t rows : row_group_sizes(file)) {
    if (rows > 0) groups.push_back(location);
    location.group += 1;
    location.first_row += rows;
  }
  return groups;
}

std::vector<ParsedUtterance> read_group(const GroupLocation& location, const ManifestConfig& config,
                                        ParseReport& report) {
  const fs::path& file = location.file;
  const std::unique_ptr<const RowGroup> group = read_row_group(file, location.group, /*column=*/"");
  const auto read = [](Fields& fields, ParsedUtterance& utterance) {
    read_any_record(fields, Origin::table, utterance);
  };
  report.formats.insert("Parquet or Arrow");
  std::vector<ParsedUtterance> utterances;
  for (int64_t row = 0; row < group->rows(); ++row) {
    const JsonObject record(group->row(row), "");
    if (row == 0) require_one_text(record.json(), config, file);
    ParsedUtterance& utterance = utterances.emplace_back(
        ParsedUtterance{{.file = file, .line = location.first_row + row + 1}});
    fill_or_note(utterance, [&] {
      read_fields(record, config, read, report, utterance);
      require_utf8(utterance.text);
    });
    AudioSource& audio = utterance.audio;
    if (!audio.in_row_group() || !audio.path.empty()) continue;
    audio.path = file;
    audio.row_group = location.group;
    audio.row = row;
    if (utterance.key.empty())
      utterance.key = fmt::format("{}:{}", file.filename().string(), utterance.line);
    report.largest_row_group_bytes = std::max(report.largest_row_group_bytes, group->bytes());
  }
  return utterances;
}

}  // namespace

ChunkReader read_row_groups(std::vector<fs::path> files, const ManifestConfig& config) {
  return [files = std::move(files), config, next_file = std::size_t{0},
          groups = std::deque<GroupLocation>()]() mutable -> Chunk {
    for (; groups.empty() && next_file < files.size(); ++next_file)
      groups = groups_with_rows(files[next_file]);
    if (groups.empty()) return {};
    const GroupLocation location = groups.front();
    groups.pop_front();
    return [location, config](ParseReport& report) { return read_group(location, config, report); };
  };
}

}  // namespace shardvox::data
