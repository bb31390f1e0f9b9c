// A record with the audio and the transcript under keys of their own: a line of FunASR, WeNet, NeMo
// or Qwen3-ASR, or a table's row. All of these throw InputError.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

/// The usual names, in order of preference. `rare_audio_names` count only where no usual one does.
Names audio_names();
Names rare_audio_names();
Names text_names();
bool is_time_name(std::string_view name);

/// In a table, a duration with no start is not used, since its unit varies.
enum class Origin : std::uint8_t { json, table };

void read_flat(Fields& fields, Origin origin, ParsedUtterance& utterance);

// Parts of read_flat(), for the other kinds of record.

bool has_audio(const Fields& fields);
/// Returns the name of the audio's field, which may be a path, or hold the file's bytes.
std::string read_audio(Fields& fields, Utterance& utterance);
/// Reads the key, the language, the speaker and the hotwords.
void read_extras(Fields& fields, Utterance& utterance);
void read_language_and_speaker(Fields& fields, Utterance& utterance);
/// Reads a segment's start and end, if the record has either.
void read_segment(Fields& fields, ParsedUtterance& utterance);
/// FunASR states a length in frames of 10 ms.
void read_length_in_frames(Fields& fields, std::string_view key, Utterance& utterance);

/// Throws InputError if a manifest, which is UTF-8, cannot name that audio.
void require_path_as_text(const AudioSource& audio);

/// Marks what to_record() writes.
inline constexpr const char* kWriterKey = "written_by";
inline constexpr const char* kWriter = "shardvox";

/// A line of FunASR's format, with the extra keys that give this same utterance back.
Json to_record(const Utterance& utterance);

}  // namespace shardvox::data
