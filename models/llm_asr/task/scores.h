#pragma once

#include "data/text/error_rate.h"
#include "models/llm_asr/task/data_sets.h"
#include "models/llm_asr/task/transcription.h"

namespace shardvox::asr {

/// A set's transcripts against its references.
class Scores {
 public:
  struct Row {
    std::string key;
    std::string reference;
    std::string hypothesis;
    std::vector<data::Aligned> alignment;
    data::Edits edits;
  };

  /// Decodes the set, and gives bad utterances to `skipped`. All ranks must call.
  Scores(const DataSet& set, const Transcriber& transcriber, data::SkipList& skipped,
         zero::Engine& engine, comm::Runtime& runtime);

  const data::ErrorCounts& counts() const { return counts_; }
  /// The error rates, and the counts behind them.
  Json summary() const;
  /// A line of JSON for each utterance, with its alignment.
  std::string lines() const;
  /// A Markdown table of those with the most word errors.
  std::string worst(std::size_t count) const;

  /// Logs the first few, each beside its reference.
  void log_first(std::size_t count) const;
  const std::vector<Row>& rows() const { return rows_; }

 private:
  std::vector<Row> rows_;
  data::ErrorCounts counts_;
};

}  // namespace shardvox::asr
