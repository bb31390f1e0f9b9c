#include "data/manifests/json_records.h"

#include <algorithm>
#include <array>

#include "engine/base/ascii.h"

namespace shardvox::data {
namespace {

constexpr std::array<std::string_view, 13> kAudioNames{
    "source",   "wav",      "audio_filepath", "audio", "file_name", "path",        "audio_path",
    "filename", "filepath", "file_path",      "file",  "wav_path",  "wav_filename"};
constexpr std::array<std::string_view, 8> kTextNames{
    "target", "txt", "text", "transcription", "transcript", "sentence", "wrd", "words"};
constexpr std::size_t kNamedFormats = 4;  // the first audio keys each tell their own text key

/// A digit string such as a key or a spoken number is often saved as a JSON number.
std::string text_of(const JsonObject& record, const std::string& key) {
  if (!record.has(key)) return "";
  const Json& value = record.at(key);
  if (value.is_number_integer()) return value.dump();
  if (!value.is_string()) record.refuse(key, "expected a string");
  if (value.get_ref<const std::string&>().find('\0') != std::string::npos)
    record.refuse(key, "it holds a NUL character");
  return value;
}

std::optional<double> number_of(const JsonObject& record, const std::string& key) {
  if (!record.has(key)) return std::nullopt;
  if (!record.at(key).is_string()) return record.get<double>(key);
  const auto text = record.get<std::string>(key);
  return text.empty() ? std::nullopt : std::optional(parse_number(text, key));
}

/// A value of any type.
std::string as_text(const Json& value) {
  return std::string(trim(value.is_string() ? value.get<std::string>() : dump_json(value)));
}

/// Only some models and settings use these two, so a value of another type is no error.
void read_language_and_speaker(const JsonObject& record, Utterance& utterance) {
  const auto read = [&](std::initializer_list<const char*> keys, std::string& field) {
    for (const char* key : keys) {
      if (record.has(key)) field = as_text(record.at(key));
    }
  };
  read({"locale", "lang", "language"}, utterance.stated_language);
  read({"client_id", "spk", "spk_id", "speaker_id", "speaker"}, utterance.speaker);
}

void read_extras(const JsonObject& record, Utterance& utterance) {
  for (const char* key : {"utt_id", "key"}) {
    if (record.has(key)) utterance.key = trim(text_of(record, key));
  }
  utterance.keyed = !utterance.key.empty();
  read_language_and_speaker(record, utterance);
  for (const char* key : {"hotwords", "hotword", "keywords"}) {
    if (!record.has(key)) continue;
    utterance.hotwords =
        record.at(key).is_array()
            ? fmt::format("{}", fmt::join(record.get<std::vector<std::string>>(key), ", "))
            : text_of(record, key);
  }
}

void read_chat(const JsonObject& record, Utterance& utterance) {
  constexpr std::string_view kStart = "<|startofspeech|>";
  constexpr std::string_view kEnd = "<|endofspeech|>";
  read_extras(record, utterance);
  std::map<std::string, std::string> turns;
  for (const JsonObject& message : record.objects("messages")) {
    if (!turns.emplace(text_of(message, "role"), text_of(message, "content")).second)
      throw InputError("a chat of several turns is not supported; give each turn a line");
    if (text_of(message, "role") == "assistant") utterance.has_text = message.has("content");
  }
  const std::string& user = turns["user"];
  const std::size_t start = user.find(kStart);
  const std::size_t end = user.find(kEnd, start);
  if (end == std::string::npos || user.rfind(kStart) != start)
    throw InputError("the user's message must hold {}!PATH{} once", kStart, kEnd);
  const std::string path = user.substr(start + kStart.size(), end - start - kStart.size());
  utterance.audio.path = path.substr(path.starts_with('!') ? 1 : 0);
  utterance.prompt = user.substr(0, start) + user.substr(end + kEnd.size());
  utterance.prompt_moved = end + kEnd.size() < user.size();
  utterance.system = turns["system"];
  utterance.text = turns["assistant"];
  set_stated_seconds(utterance, number_of(record, "speech_length").value_or(0) / 100);
}

void read_lhotse_source(const JsonObject& cut, Utterance& utterance) {
  const JsonObject recording = cut.object("recording");
  for (const JsonObject& transform : recording.objects("transforms")) {
    if (transform.at("name") != "Resample")
      transform.refuse("name", "use the [augment] keys instead");
  }
  const bool several = cut.has("channel") && cut.at("channel").is_array();
  const auto wanted = several ? cut.get<std::vector<double>>("channel")
                              : std::vector{number_of(cut, "channel").value_or(0)};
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

void read_lhotse(const JsonObject& cut, Utterance& utterance) {
  utterance.key = text_of(cut, "id");
  read_extras(cut, utterance);
  if (cut.has("tracks") || !cut.has("recording"))
    throw InputError(
        "only a cut with its own recording can be read; write others out with Lhotse's "
        "save_audios()");
  read_lhotse_source(cut, utterance);
  const double start = number_of(cut, "start").value_or(0);
  const double duration = number_of(cut, "duration").value_or(0);
  set_segment(utterance, start, start + std::max(0.0, duration));
  std::multimap<double, std::string> spoken;
  utterance.has_text = true;  // a cut with no supervisions has no speech
  for (const JsonObject& part : cut.objects("supervisions")) {
    const double from = number_of(part, "start").value_or(0);
    if (from < -0.01 || from + number_of(part, "duration").value_or(0) > duration + 0.01)
      throw InputError(
          "a supervision reaches outside the cut, so its text has more than the audio; use "
          "Lhotse's trim_to_supervisions()");
    if (!part.has("text")) utterance.has_text = false;
    spoken.emplace(from, text_of(part, "text"));
    read_language_and_speaker(part, utterance);
  }
  for (const auto& [from, text] : spoken)
    utterance.text += (utterance.text.empty() ? "" : " ") + text;
}

/// Lhotse keeps them in a cut, its supervisions, or the "custom" of either.
void keep_columns(const JsonObject& record, const std::vector<std::string>& names,
                  Utterance& utterance) {
  if (names.empty()) return;
  for (const std::string& name : names) {
    if (record.has(name)) utterance.columns.emplace(name, as_text(record.at(name)));
  }
  if (record.has("custom") && record.at("custom").is_object())
    keep_columns(record.object("custom"), names, utterance);
  for (const JsonObject& part : record.objects("supervisions"))
    keep_columns(part, names, utterance);
}

void read_record(const JsonObject& record, const ManifestConfig& config, Utterance& utterance) {
  keep_columns(record, config.columns, utterance);
  if (record.has("messages")) return read_chat(record, utterance);
  if (record.has("supervisions") || record.has("tracks")) return read_lhotse(record, utterance);
  const auto present = [&](std::string_view key) { return record.has(std::string(key)); };
  const auto* audio = std::ranges::find_if(kAudioNames, present);
  // NeMo and Qwen3-ASR lines may also say in "source" where the corpus is from.
  if (audio == kAudioNames.begin() && !record.has("target")) {
    if (const auto* other = std::find_if(audio + 1, kAudioNames.end(), present);
        other != kAudioNames.end())
      audio = other;
  }
  if (config.audio_column.empty() ? audio == kAudioNames.end() : !present(config.audio_column))
    throw InputError(
        R"(no key names the audio; see data.audio_column. A line looks like {{"key": "u1", "source": "u1.wav", "target": "open the gate"}})");
  const std::size_t format = audio - kAudioNames.begin();
  const auto* text = kTextNames.begin() + std::min<std::size_t>(format, 2);
  if (format >= kNamedFormats || !present(*text)) text = std::ranges::find_if(kTextNames, present);
  const std::string guess(text == kTextNames.end() ? "" : *text);
  read_flat(record, config.audio_column.empty() ? std::string(*audio) : config.audio_column,
            config.text_column.empty() ? guess : config.text_column, utterance);
}

}  // namespace

bool names_audio(std::string_view name) {
  return std::ranges::count(kAudioNames, name) > 0;
}

bool names_text(std::string_view name) {
  return std::ranges::count(kTextNames, name) > 0;
}

void read_flat(const JsonObject& record, const std::string& audio, const std::string& text,
               Utterance& utterance) {
  read_extras(record, utterance);
  utterance.audio.path = text_of(record, audio);
  utterance.text = text_of(record, text);
  utterance.has_text = record.has(text);
  utterance.prompt = text_of(record, "prompt");
  utterance.system = text_of(record, "system");
  utterance.audio.command = record.has("command") && record.at("command") == true;
  if (record.has("tar_member")) {
    std::tie(utterance.audio.offset, utterance.audio.bytes) =
        record.get<std::pair<int64_t, int64_t>>("tar_member");
    if (std::min(utterance.audio.offset, utterance.audio.bytes) < 0 ||
        std::max(utterance.audio.offset, utterance.audio.bytes) > int64_t{1} << 50)
      record.refuse("tar_member");
  }
  for (const char* key : {"channel_selector", "channel"}) {
    if (record.has(key) && record.at(key) == "average") continue;
    if (const auto channel = number_of(record, key)) set_channel(utterance, *channel);
  }
  const auto duration = number_of(record, "duration");
  const auto offset = number_of(record, "offset");
  const auto start = offset ? offset : number_of(record, "start");
  const auto end = number_of(record, "end");
  // Only NeMo cuts a file to a duration that has no start.
  if (!end && duration > 0 && (start || audio == "audio_filepath")) {
    set_segment(utterance, start.value_or(0), start.value_or(0) + *duration);
  } else if (start || end) {
    set_segment(utterance, start.value_or(0), end.value_or(-1));
  } else {
    set_stated_seconds(utterance,
                       duration.value_or(number_of(record, "source_len").value_or(0) / 100));
  }
}

ChunkReader read_json(const std::shared_ptr<io::TextStream>& stream, const ManifestConfig& config) {
  const bool array = trim(stream->peek()).starts_with('[');
  using Record = io::TextStream::Record;
  return read_records<Record>(
      stream->name(), [stream, array] { return array ? stream->object() : stream->line(); },
      [config](const Record& record, Utterance& utterance) {
        read_record({parse_json(record.text, "", Repeats::refused), ""}, config, utterance);
      });
}

Json to_record(const Utterance& utterance) {
  const AudioSource& audio = utterance.audio;
  const std::string prefix =
      utterance.language.empty() ? "" : "language " + utterance.language + "<asr_text>";
  Json record{{"source", audio.path}, {"target", prefix + utterance.text}};
  if (utterance.keyed) record["key"] = utterance.key;
  if (audio.command) record["command"] = true;
  if (audio.packed()) record["tar_member"] = {audio.offset, audio.bytes};
  if (audio.start > 0 || audio.end >= 0)
    record.update({{"start", audio.start}, {"end", audio.end}});
  if (audio.channel >= 0) record["channel"] = audio.channel;
  if (!utterance.prompt.empty()) record["prompt"] = utterance.prompt;
  if (!utterance.system.empty()) record["system"] = utterance.system;
  if (!utterance.hotwords.empty()) record["hotwords"] = utterance.hotwords;
  if (!utterance.stated_language.empty()) record["language"] = utterance.stated_language;
  if (!utterance.speaker.empty()) record["speaker"] = utterance.speaker;
  return record;
}

}  // namespace shardvox::data
