// FunASR, WeNet, NeMo, Lhotse, Qwen3-ASR and audiofolder records. A table's row is read as one too.
#pragma once

#include "data/manifests/reader.h"
#include "engine/base/json.h"

namespace shardvox::data {

/// JSON Lines, or one JSON array.
ChunkReader read_json(const std::shared_ptr<io::TextStream>& stream, const ManifestConfig& config);

/// Whether a column of this name usually holds audio, or a transcript.
bool names_audio(std::string_view name);
bool names_text(std::string_view name);

/// A record with no nesting, whose audio and transcript are under these keys.
void read_flat(const JsonObject& record, const std::string& audio, const std::string& text,
               Utterance& utterance);

/// A line of FunASR's format, with the extra keys that give this same utterance back.
Json to_record(const Utterance& utterance);

}  // namespace shardvox::data
