#pragma once

#include "data/text/error_rate.h"
#include "models/llm_asr/task/data_sets.h"
#include "models/llm_asr/task/transcription.h"

namespace shardvox::app {

/// A set's transcripts against its references.
class Scores {
 public:
  /// Decodes the set, and gives bad utterances to `skipped`. All ranks must call.
  Scores(const DataSet& set, const Transcriber& transcriber, asr::SkipList& skipped,
         zero::Engine& engine, comm::Runtime& runtime);

  const asr::ErrorCounts& counts() const { return counts_; }
  /// A line of JSON for each utterance, with its alignment.
  std::string lines() const;
  /// A Markdown table of those with the most word errors.
  std::string worst(std::size_t count) const;

 private:
  struct Row {
    std::string key;
    std::string reference;
    std::string hypothesis;
    std::vector<asr::Aligned> alignment;
    asr::Edits edits;
  };

  std::vector<Row> rows_;
  asr::ErrorCounts counts_;
};

Json to_json(const asr::Edits& edits);

}  // namespace shardvox::app
