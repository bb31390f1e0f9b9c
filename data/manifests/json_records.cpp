#include "data/manifests/json_records.h"

#include "data/manifests/chat.h"
#include "data/manifests/lhotse.h"
#include "engine/base/ascii.h"

namespace shardvox::data {
namespace {

/// Lhotse keeps them in a cut, its supervisions, or the "custom" of either.
void keep_columns(Fields& fields, const std::vector<std::string>& names, Utterance& utterance) {
  if (names.empty()) return;
  for (const std::string& name : names) {
    for (const std::string& place : {name, "custom." + name}) {
      if (const auto field = fields.find(place)) utterance.columns.emplace(name, field->as_text());
    }
  }
  for (const JsonObject& supervision : fields.record().objects("supervisions")) {
    Fields inner = fields.for_part(supervision);
    keep_columns(inner, names, utterance);
  }
}

}  // namespace

void read_any_record(Fields& fields, Origin origin, Utterance& utterance) {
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
                 Reading& reading, Utterance& utterance) {
  Fields fields(record, config.roles, reading);
  keep_columns(fields, config.columns, utterance);
  read(fields, utterance);
  fields.leave_the_rest();
}

std::function<std::optional<io::TextStream::Record>()> json_records_of(
    const std::shared_ptr<io::TextStream>& stream) {
  const bool is_array = trim(stream->peek()).starts_with('[');
  return [stream, is_array] { return is_array ? stream->object() : stream->line(); };
}

ChunkReader read_json(const std::shared_ptr<io::TextStream>& stream, const ManifestConfig& config) {
  return read_json(stream, config, [](Fields& fields, Utterance& utterance) {
    fields.note_format("JSON");
    read_any_record(fields, Origin::json, utterance);
  });
}

ChunkReader read_json(const std::shared_ptr<io::TextStream>& stream, const ManifestConfig& config,
                      const RecordReader& read) {
  using Record = io::TextStream::Record;
  return read_records<Record>(
      stream->name(), json_records_of(stream),
      [config, read](const Record& record, Reading& reading, Utterance& utterance) {
        read_fields({parse_json(record.text, "", Repeats::refused), ""}, config, read, reading,
                    utterance);
      });
}

}  // namespace shardvox::data
