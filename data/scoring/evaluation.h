#pragma once

#include "data/scoring/scored.h"

namespace shardvox::data {

/// A column that every utterance has, in the bins of `check-data`.
inline constexpr const char* kDurationColumn = "duration";

/// An utterance's value in a column of its manifest, or for "speaker" and "language" whichever key
/// gave those. None if the utterance has no such column.
std::optional<std::string> column_of(const Utterance& utterance, const std::string& name);

/// One manifest, as a model transcribed it.
struct Evaluation {
  std::string manifest;
  std::vector<Scored> rows;
  std::vector<Scored> other_rows;  ///< another model's, of the same utterances; or none
  Cleanup normalize;
  std::string hotwords;  ///< of every row, beside any of its own

  /// The totals, with a breakdown for each of `columns`. docs/scoring.md lists the fields.
  Json summary(const std::vector<std::string>& columns) const;
};

}  // namespace shardvox::data
