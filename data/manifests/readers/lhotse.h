// Lhotse's cuts, and its recordings with their supervisions.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

bool is_cut(const Fields& fields);
/// Throws InputError.
void read_cut(Fields& fields, ParsedUtterance& utterance);

struct SupervisedRecordings {
  fs::path recordings;
  fs::path supervisions;
};

/// The recordings' and the supervisions' files, if `path` is either and the other lies beside it,
/// named as Lhotse names them.
std::optional<SupervisedRecordings> find_supervised_recordings(const fs::path& path);
/// An utterance for each supervision.
ChunkReader read_supervisions(const SupervisedRecordings& files, const ManifestConfig& config);

}  // namespace shardvox::data
