// From what a user names, a file, a folder or a pattern, to the files that hold the utterances.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

struct Source {
  enum class Kind : std::uint8_t {
    text,          ///< JSON, or a table
    kaldi,         ///< its list of recordings
    supervisions,  ///< Lhotse's recordings, and then its supervisions
    tars,
    row_groups,
    audio,        ///< with no transcripts
    text_folder,  ///< the folder
    manifests,    ///< each of which is a source of its own
  };

  Kind kind;
  std::vector<fs::path> files;
};

/// Whether `path` lists recordings, rather than being one: it is a folder, a pattern, or a file
/// whose content is text or shards. A file that is named as audio, is absent or empty, or has any
/// other content counts as a recording, so that reading it reports what is wrong with the audio.
bool is_manifest(const fs::path& path);

/// The files in a folder and below it that are named as audio, or that are of a kind in which
/// ffprobe finds some.
std::vector<fs::path> recordings_in(const fs::path& folder);

/// The manifest that a folder holds, or else `path` as it is.
fs::path manifest_in(const fs::path& path, const ManifestConfig& config);

/// `path` is from manifest_in(). Throws InputError if it is ambiguous, or cannot be read.
Source find_source(const fs::path& path, const ManifestConfig& config);

/// The folders that a manifest's relative paths may start from, in order.
std::vector<fs::path> bases_of(const fs::path& manifest, const ManifestConfig& config);

/// A path as it was written, for this system. One from Windows has only backslashes.
std::string portable(std::string_view written);

/// The path with each name composed or decomposed as it is on the disk. Unchanged if it is not
/// there.
fs::path as_on_disk(const fs::path& path);

}  // namespace shardvox::data
