// Which checkpoints are the best, and which to keep.
#pragma once

#include <set>
#include "engine/checkpoint/checkpoint.h"

namespace shardvox::checkpoint {

/// The results of one validation set: "loss", "accuracy" and so on.
struct Score {
  std::string set;
  int64_t examples = 0;
  std::map<std::string, double> values;
  std::string data;           ///< a fingerprint of the set
  std::string examples_text;  ///< Markdown for TensorBoard, which is not stored
  /// The metrics in `values` that are better high. The others are better low.
  std::set<std::string> maximised;
  std::string method;  ///< a fingerprint of the settings that decide how the set is scored
};

void to_json(Json& json, const Score& score);
void from_json(const Json& json, Score& score);

/// What was measured, and how. Only results with matching bases can be compared.
struct Basis {
  std::string measure;  ///< the metric and the data
  std::string method;   ///< empty if the metric depends on none, or if it was not recorded

  bool matches(const Basis& other) const {
    return measure == other.measure &&
           (method.empty() || other.method.empty() || method == other.method);
  }
};

/// "loss" for the first validation set, or "set/loss". The prefix "valid_" is optional.
struct Metric {
  explicit Metric(const std::string& text);

  /// Lower is better. There is none if the metric was not measured or is not finite.
  std::optional<double> badness(const std::vector<Score>& scores) const;
  Basis basis(const std::vector<Score>& scores) const;

  std::string set;
  std::string name;
};

/// The checkpoints in `parent` that have the metric, best first; of equals, the later. Those that
/// were validated on another basis than the newest are left out.
std::vector<Checkpoint> rank_by(const fs::path& parent, const Metric& metric);

/// The checkpoints in `parent` that are among neither the `last` newest nor the `best` best.
/// An interim one does not count, and stays only while it is the newest of all.
std::vector<fs::path> surplus(const fs::path& parent, const Metric& metric, int64_t last,
                              int64_t best);

}  // namespace shardvox::checkpoint
