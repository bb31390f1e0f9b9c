#pragma once

#include "data/manifests/sources.h"

namespace shardvox::data {

/// The manifests that `path` stands for: itself, the one in that folder, or those that it lists.
std::vector<fs::path> expand_manifest(const fs::path& path, const ManifestConfig& config);

/// The files whose change makes a manifest another.
std::vector<fs::path> manifest_files(const fs::path& path, const ManifestConfig& config);

/// A manifest of any format, which its content tells. Throws InputError if it cannot be read at
/// all.
class Manifest {
 public:
  /// `path` is from expand_manifest(). `cache` takes unpacked tars.
  Manifest(const fs::path& path, const ManifestConfig& config, const fs::path& cache);

  /// The next chunk, whose utterances have absolute paths and clean transcripts. Empty at the end.
  Chunk next();

  /// Whether the working folder decided where its audio is.
  bool depends_on_working_folder() const { return base_ == fs::current_path(); }
  bool found_audio() const { return base_found_; }
  /// Whether a chunk holds its audio in memory.
  bool has_large_chunks() const { return has_large_chunks_; }

 private:
  void find_base(const std::vector<fs::path>& bases);

  ManifestConfig config_;
  ChunkReader reader_;
  Chunk first_;
  fs::path base_;
  bool base_found_ = true;
  bool has_large_chunks_ = false;
  std::string tried_;
};

}  // namespace shardvox::data
