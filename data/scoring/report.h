#pragma once

#include "data/scoring/evaluation.h"

namespace shardvox::data {

/// An evaluation as one HTML page that needs nothing else.
class Report {
 public:
  /// `other_model` is empty if there is no comparison.
  Report(const std::string& model, const std::string& other_model, AudioReader reader);

  /// The totals cover every utterance. Only the worst are listed, and only the worst of those get
  /// their audio, so the page stays small however large the set.
  void add(const Evaluation& evaluation, std::vector<std::string> columns, int64_t skipped);
  std::string html() const;

 private:
  Json content_;
  AudioReader reader_;
};

}  // namespace shardvox::data
