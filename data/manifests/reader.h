// What the readers of the manifest formats share. docs/data.md shows the formats.
#pragma once

#include <functional>

#include "io/text_stream.h"
#include "data/manifests/utterance.h"
#include "data/text/cleanup.h"

namespace shardvox::data {

/// How manifests are read.
struct ManifestConfig {
  fs::path audio_root;
  std::string audio_column;
  std::string text_column;
  std::optional<int64_t> channel;
  bool allow_commands = false;
  Cleanup cleanup;

  void describe(Settings& settings);
};

/// Some consecutive utterances, to be parsed on any thread. A record that is wrong becomes an
/// utterance with a `problem`.
using Chunk = std::function<std::vector<Utterance>()>;
/// Gives a manifest's chunks in order, and then an empty one. It does only the splitting.
using ChunkReader = std::function<Chunk()>;

inline constexpr std::size_t kChunkRecords = 1024;

using RecordParser = std::function<void(const std::string&, Utterance&)>;

/// Chunks of the records that `next` takes from `stream`.
ChunkReader read_records(const std::shared_ptr<io::TextStream>& stream,
                         std::function<std::optional<io::TextStream::Record>()> next,
                         RecordParser parse);

/// Calls `fill`, and makes an InputError the utterance's problem.
void fill_or_note(Utterance& utterance, const std::function<void()>& fill);

/// These throw InputError.
void require_utf8(std::string_view text);
double parse_number(std::string_view text, std::string_view name);
/// A negative `end` is the recording's.
void set_segment(Utterance& utterance, double start, double end);
void set_stated_seconds(Utterance& utterance, double seconds);
void set_channel(Utterance& utterance, double channel);

}  // namespace shardvox::data
