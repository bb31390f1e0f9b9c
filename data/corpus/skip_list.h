#pragma once

#include <set>

#include "data/corpus/corpus.h"

namespace shardvox::data {

/// The one policy for bad utterances, whenever they are found.
class SkipList {
 public:
  explicit SkipList(double max_share) : max_share_(max_share) {}

  bool allows_any() const { return max_share_ > 0; }

  /// Counts a bad utterance of the set `name`, which lists `total`, once. Throws InputError if
  /// that is one too many. Up to 1% may have wrong audio, whatever the share.
  void add(const std::string& name, int64_t total, const Problem& problem);

  bool has(const std::string& name, const Utterance& utterance) const;

  /// From now on each bad utterance is also a line of this file.
  void write_to(const fs::path& path);
  /// Counts the bad utterances that an earlier job found, so that a resumed run stops where an
  /// unbroken one would.
  void read_from(const fs::path& path);

  const std::vector<Json>& lines() const { return lines_; }

 private:
  double max_share_;
  std::map<std::string, std::set<std::string>> skipped_;
  std::map<std::string, int64_t> wrong_audio_;  ///< how many of each set have it
  std::vector<Json> lines_;
  fs::path path_;
};

}  // namespace shardvox::data
