#pragma once

#include "data/scoring/scored.h"
#include "workflows/setup/data_sets.h"
#include "workflows/transcribe/transcription.h"

namespace shardvox::asr {

/// A set's transcripts against its references.
class Scores {
 public:
  /// Decodes the set, and gives bad utterances to `skipped`. All ranks must call.
  Scores(const DataSet& set, const Transcriber& transcriber, data::SkipList& skipped,
         zero::Engine& engine, comm::Runtime& runtime);

  const data::ErrorCounts& counts() const { return counts_; }
  /// A Markdown table of those with the most word errors.
  std::string worst(std::size_t count) const;

  /// Logs the first few, each beside its reference.
  void log_first(std::size_t count) const;
  const std::vector<data::Scored>& rows() const { return rows_; }

 private:
  std::vector<data::Scored> rows_;
  data::ErrorCounts counts_;
};

}  // namespace shardvox::asr
