#include "data/manifests/readers/lhotse.h"

#include <unordered_map>

#include "data/manifests/flat_record.h"
#include "data/manifests/readers/json_records.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

double speed_of(const JsonObject& recording) {
  double speed = 1;
  for (const JsonObject& transform : recording.objects("transforms")) {
    if (transform.at("name") == "Speed") {
      speed *= transform.object("kwargs").get<double>("factor");
    } else if (transform.at("name") != "Resample") {
      transform.refuse("name", "use the [augment] keys instead");
    }
  }
  return speed;
}

void read_source(const JsonObject& recording, const JsonObject& span, Utterance& utterance) {
  const bool several = span.has("channel") && span.at("channel").is_array();
  const auto wanted = several ? span.get<std::vector<double>>("channel")
                              : std::vector{number_of(span, "channel").value_or(0)};
  for (const JsonObject& source : recording.objects("sources")) {
    const auto channels = source.get("channels", std::vector<double>{0});
    const auto own = std::ranges::find(channels, wanted.empty() ? -1 : wanted.front());
    if (wanted.size() == 1 ? own == channels.end() : channels != wanted) continue;
    if (wanted.size() == 1) set_channel(utterance, static_cast<double>(own - channels.begin()));
    const std::string type = text_of(source, "type");
    if (type != "file" && type != "command" && type != "url")
      source.refuse("type", "save the audio as files");
    utterance.audio.path = text_of(source, "source");
    utterance.audio.command = type == "command";
    return;
  }
  throw InputError(
      "no one source has exactly the cut's channels; choose one with Lhotse's to_mono()");
}

/// `span` is a cut or a supervision. Returns its duration.
double read_span(const JsonObject& recording, Fields& span, Utterance& utterance) {
  for (const auto& [key, role] : {std::pair{"start", Role::start},
                                  {"duration", Role::duration},
                                  {"channel", Role::channel},
                                  {"id", Role::key}})
    span.take(key, purpose_of(role));
  utterance.key = text_of(span.record(), "id");
  read_extras(span, utterance);
  read_source(recording, span.record(), utterance);
  const double start = number_of(span.record(), "start").value_or(0);
  const double duration = std::max(0.0, number_of(span.record(), "duration").value_or(0));
  // Lhotse's times are those after the change of speed, and ours are the file's.
  set_speed(utterance.audio, speed_of(recording));
  const double speed = utterance.audio.speed;
  set_segment(utterance, start * speed, (start + duration) * speed);
  return duration;
}

void check_inside(const JsonObject& supervision, double cut_seconds, bool has_others) {
  constexpr double kRoundingSeconds = 0.01;
  const double start = number_of(supervision, "start").value_or(0);
  const double end = start + number_of(supervision, "duration").value_or(0);
  if (start >= -kRoundingSeconds && end <= cut_seconds + kRoundingSeconds) return;
  throw InputError(
      "a supervision reaches outside the cut, so its text has more than the audio; use Lhotse's "
      "trim_to_supervisions({})",
      has_others ? "keep_overlapping=False" : "");
}

/// Each one's JSON, by its id.
using Recordings = std::unordered_map<std::string, std::string>;

Recordings read_recordings(const fs::path& path) {
  Recordings recordings;
  const auto next = json_records_of(std::make_shared<TextStream>(path));
  while (std::optional<TextStream::Record> record = next()) {
    const std::string where = fmt::format("{}:{}", path.string(), record->line);
    const JsonObject recording(parse_json(record->text, where), where);
    if (!recordings.emplace(text_of(recording, "id"), std::move(record->text)).second)
      recording.refuse("id", "it is repeated");
  }
  return recordings;
}

bool starts_with_a_supervision(const fs::path& path) {
  const auto first = json_records_of(std::make_shared<TextStream>(path))();
  return first && first->text.find("\"recording_id\"") != std::string::npos;
}

}  // namespace

bool is_cut(const Fields& fields) {
  return fields.find("supervisions") || fields.find("tracks");
}

void read_cut(Fields& fields, ParsedUtterance& utterance) {
  const JsonObject& cut = fields.record();
  if (cut.has("tracks") || !fields.take("recording", purpose_of(Role::audio)))
    throw InputError(
        "only a cut with its own recording can be read; write others out with Lhotse's "
        "save_audios()");
  const double duration = read_span(cut.object("recording"), fields, utterance);
  fields.take("supervisions", purpose_of(Role::text));
  const std::vector<JsonObject> supervisions = cut.objects("supervisions");
  std::multimap<double, std::string> spoken;
  utterance.has_text = true;  // a cut with no supervisions has no speech
  for (const JsonObject& supervision : supervisions) {
    check_inside(supervision, duration, /*has_others=*/supervisions.size() > 1);
    Fields inner = fields.for_part(supervision);
    // The name that the user gave may be for another manifest of the run.
    const std::optional<Field> named = inner.take(Role::text, {});
    if (!named && !supervision.has("text")) utterance.has_text = false;
    spoken.emplace(number_of(supervision, "start").value_or(0),
                   named ? named->text() : text_of(supervision, "text"));
    read_language_and_speaker(inner, utterance);
  }
  for (const auto& [start, text] : spoken)
    utterance.text += (utterance.text.empty() ? "" : " ") + text;
}

std::optional<SupervisedRecordings> find_supervised_recordings(const fs::path& path) {
  const std::string name = path.filename();
  const SupervisedRecordings files{
      path.parent_path() / replace_all(name, "supervisions", "recordings"),
      path.parent_path() / replace_all(name, "recordings", "supervisions")};
  const bool is_pair = files.recordings != files.supervisions &&
                       name.find(".json") != std::string::npos && present(files.recordings) &&
                       present(files.supervisions) && starts_with_a_supervision(files.supervisions);
  return is_pair ? std::optional(files) : std::nullopt;
}

ChunkReader read_supervisions(const SupervisedRecordings& files, const ManifestConfig& config) {
  const auto recordings = std::make_shared<const Recordings>(read_recordings(files.recordings));
  const auto read = [recordings, files](Fields& fields, ParsedUtterance& utterance) {
    fields.note_format("Lhotse's recordings and supervisions");
    fields.take("recording_id", purpose_of(Role::audio));
    const std::string id = text_of(fields.record(), "recording_id");
    if (!recordings->contains(id))
      throw InputError("the recording {:.80} is not in {}", id, files.recordings.string());
    const std::string& where = files.recordings;
    read_span({parse_json(recordings->at(id), where), where}, fields, utterance);
    const std::optional<Field> text = fields.take(Role::text, text_names());
    utterance.has_text = text.has_value();
    if (text) utterance.text = text->text();
  };
  return read_json(std::make_shared<TextStream>(files.supervisions), config, read);
}

}  // namespace shardvox::data
