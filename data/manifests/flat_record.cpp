#include "data/manifests/flat_record.h"

#include "data/manifests/language_prefix.h"
#include "data/text/languages.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

template <class... Words>
constexpr auto names(Words... words) {
  return std::array{std::string_view(words)...};
}

constexpr auto kAudioNames =
    names("source", "wav", "audio_filepath", "audio", "file_name", "path", "audio_path", "filename",
          "filepath", "file_path", "file", "wav_path", "wav_filename");
constexpr auto kRareAudioNames =
    names("audio_file", "audio_filename", "wav_file", "audios", "flac", "mp3", "opus");
constexpr auto kTextNames =
    names("target", "txt", "text", "transcription", "transcript", "sentence", "wrd", "words");
constexpr const char* kInstructionKey = "prompt_is_instruction";
constexpr auto kStartNames = names("offset", "start");
constexpr auto kEndNames = names("end");
// These may also hold a date or a clock's time, so only a number counts.
constexpr auto kOtherStartNames = names("start_time", "begin_time", "begin", "start_sec",
                                        "start_seconds", "start_s", "segment_start", "start_ms");
constexpr auto kOtherEndNames = names("end_time", "stop", "stop_time", "end_sec", "end_seconds",
                                      "end_s", "segment_end", "end_ms");
constexpr auto kDurationNames =
    names("duration", "duration_sec", "duration_seconds", "duration_s", "duration_ms");

/// Some tools' key for the audio tells their key for the transcript.
std::string_view text_name_beside(std::string_view audio) {
  if (audio == "source") return "target";
  if (audio == "wav") return "txt";
  return audio == "audio_filepath" || audio == "audio" ? "text" : "";
}

std::optional<Field> find_audio(const Fields& fields) {
  if (!fields.config()[Role::audio].empty()) return fields.find(Role::audio, {});
  // Beside the bytes, a data set often keeps the path that they had when it was made.
  for (const std::string_view name : kAudioNames) {
    std::optional<Field> field = fields.find(name);
    if (field && field->value->contains("bytes") && field->value->at("bytes").is_binary())
      return field;
  }
  std::optional<Field> field = fields.find(Role::audio, kAudioNames);
  // NeMo and Qwen3-ASR lines may also say in "source" where the corpus is from.
  if (field && field->name == "source" && !fields.find("target")) {
    if (auto other = fields.find(Role::audio, Names(kAudioNames).subspan(1))) return other;
  }
  return field ? field : fields.find(Role::audio, kRareAudioNames);
}

[[noreturn]] void refuse_for_lack_of_audio(const Json& record) {
  std::vector<std::string> keys;
  for (const auto& item : record.items()) keys.push_back(item.key());
  throw InputError("no key names the audio, of [{:.200}]; name one with data.audio_column",
                   list_some(keys));
}

/// The path or the bytes within a list of one, or within Hugging Face's {"bytes", "path"}.
Field innermost(const Fields& fields, const Field& field) {
  if (field.value->is_array() && field.value->size() != 1)
    field.refuse("an utterance has one recording");
  if (!field.value->is_structured()) return field;
  for (const char* inner : {".0", ".bytes", ".path"}) {
    if (const auto found = fields.find(field.name + inner)) return innermost(fields, *found);
  }
  throw InputError(
      "{} has no path and no bytes; name the key inside it with data.audio_column. If it holds "
      "samples as numbers, cast that column to datasets.Audio",
      field.name);
}

void read_text_field(Fields& fields, std::string_view audio, ParsedUtterance& utterance) {
  const std::array own{text_name_beside(audio)};
  std::optional<Field> text = own.front().empty() ? std::nullopt : fields.take(Role::text, own);
  if (!text) text = fields.take(Role::text, kTextNames);
  utterance.has_text = text.has_value();
  if (text) utterance.text = text->text();
}

std::optional<Field> take_time(Fields& fields, Role role, Names usual, Names if_numbers) {
  if (auto field = fields.take(role, usual)) return field;
  const std::optional<Field> other = fields.find(role, if_numbers);
  return other && other->is_number() ? fields.take(role, if_numbers) : std::nullopt;
}

/// A name such as start_ms tells its own unit.
TimeUnit unit_of(const Field& field, TimeUnit otherwise) {
  if (field.name.ends_with("_ms")) return TimeUnit::milliseconds;
  for (const char* ending : {"_s", "_sec", "_seconds"}) {
    if (field.name.ends_with(ending)) return TimeUnit::seconds;
  }
  return otherwise;
}

/// In seconds, or in samples if that is its unit.
std::optional<double> time_in(const std::optional<Field>& field, TimeUnit unit) {
  constexpr double kMillisecondsPerSecond = 1000;
  const std::optional<double> time = field ? field->number() : std::nullopt;
  if (!time) return std::nullopt;
  return unit_of(*field, unit) == TimeUnit::milliseconds ? *time / kMillisecondsPerSecond : *time;
}

void read_stated_length(Fields& fields, Utterance& utterance) {
  const std::optional<Field> duration = fields.take(Role::duration, names("duration"));
  if (const std::optional<double> seconds = time_in(duration, TimeUnit::seconds)) {
    set_stated_seconds(utterance, *seconds);
  } else {
    read_length_in_frames(fields, "source_len", utterance);
  }
}

void read_times(Fields& fields, Origin origin, bool is_nemo, ParsedUtterance& utterance) {
  const TimeUnit unit = fields.config().time_unit;
  const auto start_field = take_time(fields, Role::start, kStartNames, kOtherStartNames);
  const auto end_field = take_time(fields, Role::end, kEndNames, kOtherEndNames);
  const std::optional<double> start = time_in(start_field, unit);
  std::optional<double> end = time_in(end_field, unit);
  // Only NeMo cuts a file to a duration that has no start.
  if (!start && !end && !is_nemo) {
    if (origin == Origin::json || !fields.config()[Role::duration].empty())
      read_stated_length(fields, utterance);
    return;
  }
  if (!end || end_field->name != kEndNames.front()) {
    const double duration = time_in(fields.take(Role::duration, kDurationNames), unit).value_or(0);
    // Where the two agree the duration decides, which keeps the data's checksum of older runs.
    constexpr double kRoundingSeconds = 0.02;
    const double by_duration = start.value_or(0) + duration;
    if (duration > 0 && (!end || std::abs(*end - by_duration) < kRoundingSeconds))
      end = by_duration;
  }
  if (!start && !end) return;
  set_segment(utterance, start.value_or(0), end.value_or(-1));
  const std::optional<Field>& first_time = start ? start_field : end_field;
  utterance.times_are_samples = first_time && unit_of(*first_time, unit) == TimeUnit::samples;
}

void read_channel(Fields& fields, Utterance& utterance) {
  const std::optional<Field> channel =
      fields.take(Role::channel, names("channel", "channel_selector"));
  if (!channel || channel->as_text() == "average" || channel->as_text().empty()) return;
  if (!channel->is_number())
    channel->refuse(fmt::format(
        "expected a number from 0. If it is not the audio's channel, set data.ignore_columns={}",
        channel->name));
  set_channel(utterance, *channel->number());
}

/// An offset and a length, or a row group and a row.
std::pair<int64_t, int64_t> position_in(const Field& field) {
  constexpr int64_t kFar = int64_t{1} << 50;
  using Position = std::pair<int64_t, int64_t>;
  if (!integers_fit<Position>(*field.value)) field.refuse("expected two whole numbers");
  const auto position = field.value->get<Position>();
  if (std::min(position.first, position.second) < 0 ||
      std::max(position.first, position.second) > kFar)
    field.refuse("it is out of range");
  return position;
}

/// What to_record() writes for audio that is not simply a file.
void read_own_keys(Fields& fields, AudioSource& audio) {
  constexpr std::string_view kPurpose = "audio's place";
  if (const auto command = fields.find("command"); command && *command->value == true) {
    audio.command = true;
    fields.take(command->name, "mark of a command");
  }
  if (const auto member = fields.take("tar_member", kPurpose))
    std::tie(audio.offset, audio.bytes) = position_in(*member);
  if (const auto cell = fields.take("arrow_row", kPurpose)) {
    std::tie(audio.row_group, audio.row) = position_in(*cell);
    audio.column = text_of(fields.record(), "arrow_column");
    fields.take("arrow_column", kPurpose);
  }
  if (const auto speed = fields.take("played_at_speed", "speed"))
    set_speed(audio, speed->number().value_or(1));
}

}  // namespace

Names audio_names() {
  return kAudioNames;
}

Names rare_audio_names() {
  return kRareAudioNames;
}

Names text_names() {
  return kTextNames;
}

bool is_time_name(std::string_view name) {
  const auto lists_it = [name](Names list) { return std::ranges::count(list, name) > 0; };
  return lists_it(kStartNames) || lists_it(kOtherStartNames) || lists_it(kEndNames) ||
         lists_it(kOtherEndNames) || lists_it(kDurationNames);
}

bool has_audio(const Fields& fields) {
  return find_audio(fields).has_value();
}

std::string read_audio(Fields& fields, Utterance& utterance) {
  const std::optional<Field> outer = find_audio(fields);
  if (!outer) refuse_for_lack_of_audio(fields.record().json());
  const Field field = innermost(fields, *outer);
  fields.take(field.name, purpose_of(Role::audio));
  if (field.value->is_binary()) {
    utterance.audio.column = field.name;
  } else {
    utterance.audio.path = field.text();
  }
  return outer->name;
}

void read_language_and_speaker(Fields& fields, Utterance& utterance) {
  // Only some models and settings use these two, so a value of another type is no error.
  if (const auto language = fields.take(Role::language, names("language", "lang", "locale")))
    utterance.language.from_column = language->as_text();
  if (const auto speaker =
          fields.take(Role::speaker, names("speaker", "speaker_id", "spk_id", "spk", "client_id")))
    utterance.speaker = speaker->as_text();
}

void read_length_in_frames(Fields& fields, std::string_view key, Utterance& utterance) {
  constexpr double kFramesPerSecond = 100;
  if (const auto frames = fields.take(key, "length in frames"))
    set_stated_seconds(utterance, frames->number().value_or(0) / kFramesPerSecond);
}

void read_segment(Fields& fields, ParsedUtterance& utterance) {
  read_times(fields, Origin::table, /*is_nemo=*/false, utterance);
}

void read_extras(Fields& fields, Utterance& utterance) {
  if (const auto key = fields.take(Role::key, names("key", "utt_id")))
    utterance.key = trim(key->text());
  utterance.keyed = !utterance.key.empty();
  read_language_and_speaker(fields, utterance);
  const auto hotwords = fields.take(Role::hotwords, names("keywords", "hotword", "hotwords"));
  if (!hotwords) return;
  std::vector<std::string> words;
  if (hotwords->value->is_object()) hotwords->refuse("expected a string or a list");
  for (const Json& word : *hotwords->value)  // a single value is its own only item
    words.push_back(Field{hotwords->name, &word}.text());
  utterance.hotwords = fmt::format("{}", fmt::join(words, ", "));
}

void read_flat(Fields& fields, Origin origin, ParsedUtterance& utterance) {
  read_extras(fields, utterance);
  const bool is_in_archive = utterance.audio.packed();
  const std::string audio = is_in_archive ? "" : read_audio(fields, utterance);
  read_text_field(fields, audio, utterance);
  // In Common Voice's spontaneous speech, the prompt is the question that the speaker was asked.
  const bool prompt_is_question = audio == "audio_file" && fields.find("prompt_id");
  constexpr auto kPromptNames = names("prompt");
  if (const auto prompt = fields.take(Role::prompt, prompt_is_question ? Names() : kPromptNames))
    utterance.prompt = prompt->text();
  if (const auto mark = fields.take(kInstructionKey, "mark of a chat's request"))
    utterance.prompt_is_instruction = *mark->value == true;
  if (const auto system = fields.take(Role::system, names("system")))
    utterance.system = system->text();
  if (!is_in_archive) read_own_keys(fields, utterance.audio);
  if (const auto shard = fields.find("shard_id")) utterance.shard_id = shard->as_text();
  read_channel(fields, utterance);
  read_times(fields, origin, /*is_nemo=*/audio == "audio_filepath", utterance);
}

void require_path_as_text(const AudioSource& audio) {
  if (valid_utf8_length(audio.path) < audio.path.size())
    throw InputError("the path {} is not UTF-8, so no manifest can name it; rename it", audio.path);
}

Json to_record(const Utterance& utterance) {
  const AudioSource& audio = utterance.audio;
  Json record{{"source", audio.path},
              {"target", text_with_language_prefix(utterance)},
              {kWriterKey, kWriter}};
  if (utterance.keyed) record["key"] = utterance.key;
  if (audio.command) record["command"] = true;
  if (audio.bytes >= 0) record["tar_member"] = {audio.offset, audio.bytes};
  if (audio.in_row_group())
    record.update({{"arrow_row", {audio.row_group, audio.row}}, {"arrow_column", audio.column}});
  if (audio.start > 0 || audio.end >= 0)
    record.update({{"start", audio.start}, {"end", audio.end}});
  if (audio.speed != 1) record["played_at_speed"] = audio.speed;
  if (audio.channel >= 0) record["channel"] = audio.channel;
  if (!utterance.prompt.empty()) record["prompt"] = utterance.prompt;
  if (utterance.prompt_is_instruction) record[kInstructionKey] = true;
  if (!utterance.system.empty()) record["system"] = utterance.system;
  if (!utterance.hotwords.empty()) record["hotwords"] = utterance.hotwords;
  const Language& language = utterance.language;
  const bool has_usable_column =
      language.from_entry.empty() || find_language(language.from_column) != nullptr;
  const std::string& written = has_usable_column ? language.from_column : language.from_entry;
  if (!written.empty()) record["language"] = written;
  if (!utterance.speaker.empty()) record["speaker"] = utterance.speaker;
  return record;
}

}  // namespace shardvox::data
