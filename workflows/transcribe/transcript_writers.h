// The formats of `transcribe`.
#pragma once

#include "engine/base/outputs/gate.h"
#include "models/llm_asr/decoding/recording.h"

namespace shardvox::asr {

enum class TranscriptFormat : std::uint8_t {
  bare_text,   ///< a line for each utterance, with its text alone
  json,        ///< a line of JSON for each utterance, with its pieces
  json_array,  ///< the lines of `json` as one array
  text,        ///< a line for each piece, with its name, times and confidence
  csv,         ///< the fields of `text`, below a header
  jsonl,       ///< a manifest
  srt,
  vtt,
};

inline bool is_subtitles(TranscriptFormat format) {
  return format == TranscriptFormat::srt || format == TranscriptFormat::vtt;
}

/// Whether `output` is for the subtitles of one recording, and is no folder for those of any
/// number.
bool names_subtitle_file(TranscriptFormat format, const fs::path& output);

/// Takes the hypothesis of the utterance with this index. They may come in any order.
using TranscriptWriter = std::function<void(std::size_t, Hypothesis)>;

/// Writes each utterance as soon as those before it are written, and each recording's subtitles
/// once it is whole. An empty `output` is the standard output. The gate and `utterances` must
/// outlive the result. Throws InputError if they do not suit the format or the output.
TranscriptWriter transcript_writer(TranscriptFormat format, const fs::path& output,
                                   OutputGate& gate,
                                   const std::vector<data::Utterance>& utterances);

/// By their places, why some utterances cannot be written though the others can: a manifest cannot
/// name them, or their subtitles would replace a file that may not go.
std::map<std::size_t, std::string> unwritable_utterances(
    TranscriptFormat format, const fs::path& output, OutputGate& gate,
    const std::vector<data::Utterance>& utterances);

}  // namespace shardvox::asr
