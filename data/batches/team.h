#pragma once

#include <cstdint>
#include <vector>

namespace shardvox::data {

/// A few ranks that take some examples of each global batch, and balance those among themselves. A
/// rank then prepares only its team's examples, however many ranks there are.
class Team {
 public:
  static constexpr int kMostRanks = 8;

  /// The team that `rank` is in. The first count() ranks are each in another.
  Team(int rank, int ranks) : rank_(rank), ranks_(ranks) {}

  /// How many teams there are.
  int count() const { return (ranks_ + kMostRanks - 1) / kMostRanks; }
  int number() const { return rank_ % count(); }
  int size() const { return (ranks_ - number() + count() - 1) / count(); }
  /// The rank's index in its team.
  int member() const { return rank_ / count(); }

  /// The team's indices in a batch of `end` examples, in rising order. They are spread over the
  /// batch, which is mostly in order of length, so all teams get about the same work.
  std::vector<std::int64_t> indices(std::int64_t end) const {
    std::vector<std::int64_t> own;
    for (std::int64_t stripe = 0; stripe < end; stripe += ranks_) {
      for (int rank = number(); rank < ranks_ && stripe + rank < end; rank += count())
        own.push_back(stripe + rank);
    }
    return own;
  }

  /// What `all` has at the team's indices.
  template <class Range>
  auto share_of(const Range& all) const {
    std::vector<typename Range::value_type> own;
    for (const std::int64_t index : indices(std::ssize(all))) own.push_back(all[index]);
    return own;
  }

 private:
  int rank_;
  int ranks_;
};

}  // namespace shardvox::data
