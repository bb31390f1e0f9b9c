// Audio inside a Kaldi archive, which a list names as wav.ark:1234.
#pragma once

#include <optional>

#include "data/audio/audio_file.h"

namespace shardvox::data {

struct ArchiveEntry {
  fs::path archive;
  int64_t offset;
};

/// Whether a file is named as a Kaldi archive. Unlike a tar, one is sorted by speaker, and is meant
/// to be read in any order.
bool is_kaldi_archive(std::string_view path);

std::optional<ArchiveEntry> parse_archive_entry(std::string_view path);

/// Gives `audio` the archive's path and the entry's bytes. Throws InputError unless that is audio.
void place_in_archive(const ArchiveEntry& entry, AudioSource& audio);

}  // namespace shardvox::data
