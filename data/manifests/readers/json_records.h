// JSON Lines, or one JSON array.
#pragma once

#include "data/manifests/flat_record.h"

namespace shardvox::data {

using RecordReader = std::function<void(Fields&, ParsedUtterance&)>;

/// Reads a chat, a cut or a flat record, whichever it is. Throws InputError.
void read_any_record(Fields& fields, Origin origin, ParsedUtterance& utterance);

/// Has `read` fill in the utterance, and notes the keys that it leaves.
void read_fields(const JsonObject& record, const ManifestConfig& config, const RecordReader& read,
                 ParseReport& report, ParsedUtterance& utterance);

/// Gives each record's text in turn.
std::function<std::optional<TextStream::Record>()> json_records_of(
    const std::shared_ptr<TextStream>& stream);

ChunkReader read_json(const std::shared_ptr<TextStream>& stream, const ManifestConfig& config);
ChunkReader read_json(const std::shared_ptr<TextStream>& stream, const ManifestConfig& config,
                      const RecordReader& read);

}  // namespace shardvox::data
