#pragma once

#include <set>

#include "engine/base/json.h"

namespace shardvox::data {

/// How a manifest was understood, so that a user can see a misreading.
struct ParseReport {
  /// Something that can be trained on, but is probably not what was meant.
  struct Warning {
    std::string where;  ///< the file and line of the first case
    int64_t utterances = 1;
    double tolerated_share = 0;  ///< of a manifest's utterances; with more, it has been misread

    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Warning, where, utterances, tolerated_share)
  };

  std::set<std::string> formats;
  std::map<std::string, std::string> taken;  ///< what each column or key was taken for
  std::set<std::string> left;                ///< the columns and keys that were not taken
  std::set<std::string> left_numbers;  ///< the names in `left` that hold numbers or clock times
  std::set<std::string> conversions;   ///< what is read otherwise than it is written
  std::map<std::string, Warning> warnings;  ///< by their causes
  int64_t largest_row_group_bytes = 0;

  void take(const std::string& column, std::string_view purpose);
  void leave(const std::string& column, bool holds_number = false);
  void warn(const std::string& cause, const Warning& more);
  void add(const ParseReport& later);

  /// The formats and the columns, in one line.
  std::string sentence() const;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ParseReport, formats, taken, left, left_numbers, conversions,
                                   warnings, largest_row_group_bytes)

}  // namespace shardvox::data
