#include "data/manifests/readers/json_records.h"

#include <ranges>

#include "data/manifests/readers/chat.h"
#include "data/manifests/readers/lhotse.h"
#include "engine/base/text/ascii.h"

namespace shardvox::data {
namespace {

/// Lhotse keeps them in a cut, its supervisions, or the "custom" of either.
void keep_columns(Fields& fields, const std::vector<std::string>& names, Utterance& utterance) {
  if (names.empty()) return;
  for (const std::string& name : names) {
    for (const std::string& key : {name, "custom." + name}) {
      if (const auto field = fields.find(key)) utterance.columns.emplace(name, field->as_text());
    }
  }
  for (const JsonObject& supervision : fields.record().objects("supervisions")) {
    Fields inner = fields.for_part(supervision);
    keep_columns(inner, names, utterance);
  }
}

/// The settings describe the user's own manifests. What Shardvox wrote from those has its own keys
/// and units, and must read the same under them.
ColumnConfig for_own_record(const JsonObject& record, ColumnConfig roles) {
  for (std::string& name : roles.named) {
    if (!record.has(name)) name.clear();
  }
  for (const Role time : {Role::start, Role::end, Role::duration}) roles[time].clear();
  std::erase_if(roles.ignored, [](const std::string& name) {
    return is_time_name(name) || name == "source" || name == "target";
  });
  roles.time_unit = TimeUnit::seconds;
  return roles;
}

void warn_of_rival_texts(const Fields& fields, const Utterance& utterance, ParseReport& report) {
  std::map<std::string_view, std::string_view> names_by_text;
  for (const std::string_view name : text_names()) {
    const std::optional<Field> field = fields.find(Role::text, Names(&name, 1));
    if (!field || !field->value->is_string()) continue;
    const std::string_view text = trim(field->value->get_ref<const std::string&>());
    if (!text.empty()) names_by_text.emplace(text, name);
  }
  if (names_by_text.size() < 2) return;
  const auto names = names_by_text | std::views::values;
  report.warn(fmt::format("the keys {} differ, and each can be the text; name one with "
                          "data.text_column",
                          fmt::join(std::set(names.begin(), names.end()), " and ")),
              {.where = utterance.where()});
}

}  // namespace

void read_any_record(Fields& fields, Origin origin, ParsedUtterance& utterance) {
  if (is_chat(fields)) {
    fields.note_format("chats");
    read_chat(fields, utterance);
  } else if (is_cut(fields)) {
    fields.note_format("Lhotse's cuts");
    read_cut(fields, utterance);
  } else if ((fields.find("sources") || fields.find("recording_id")) && !has_audio(fields)) {
    throw InputError(
        "this is half of Lhotse's recordings and supervisions. Put the other file beside it, with "
        "the other of those two words in its name");
  } else {
    read_flat(fields, origin, utterance);
  }
}

void read_fields(const JsonObject& record, const ManifestConfig& config, const RecordReader& read,
                 ParseReport& report, ParsedUtterance& utterance) {
  std::optional<ColumnConfig> own_roles;
  if (record.has(kWriterKey) && record.at(kWriterKey) == kWriter) {
    own_roles = for_own_record(record, config.roles);
    report.take(kWriterKey, "mark of Shardvox's own manifests");
  }
  Fields fields(record, own_roles ? *own_roles : config.roles, report);
  if (!config.audio_only) warn_of_rival_texts(fields, utterance, report);
  keep_columns(fields, config.columns, utterance);
  read(fields, utterance);
  fields.leave_the_rest();
}

std::function<std::optional<TextStream::Record>()> json_records_of(
    const std::shared_ptr<TextStream>& stream) {
  const bool is_array = trim(stream->peek()).starts_with('[');
  return [stream, is_array] { return is_array ? stream->object() : stream->line(); };
}

ChunkReader read_json(const std::shared_ptr<TextStream>& stream, const ManifestConfig& config) {
  return read_json(stream, config, [](Fields& fields, ParsedUtterance& utterance) {
    fields.note_format("JSON");
    read_any_record(fields, Origin::json, utterance);
  });
}

ChunkReader read_json(const std::shared_ptr<TextStream>& stream, const ManifestConfig& config,
                      const RecordReader& read) {
  using Record = TextStream::Record;
  return read_records<Record>(
      stream->name(), json_records_of(stream),
      [config, read](const Record& record, ParseReport& report, ParsedUtterance& utterance) {
        read_fields({parse_json(record.text, "", Repeats::refused), ""}, config, read, report,
                    utterance);
      });
}

}  // namespace shardvox::data
