#include "data/scoring/levenshtein.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string>

#include "kernels/random.h"

namespace shardvox::data {
namespace {

struct Cell {
  std::int64_t cost;
  EditStep step;

  auto operator<=>(const Cell&) const = default;
};

/// Wagner and Fischer's whole table.
std::vector<std::vector<Cell>> plain_table(Tokens reference, Tokens hypothesis) {
  std::vector table(reference.size() + 1, std::vector<Cell>(hypothesis.size() + 1));
  for (std::int64_t j = 0; j <= std::ssize(hypothesis); ++j) table[0][j] = {j, EditStep::insertion};
  for (std::int64_t i = 1; i <= std::ssize(reference); ++i) {
    table[i][0] = {i, EditStep::deletion};
    for (std::int64_t j = 1; j <= std::ssize(hypothesis); ++j) {
      const std::int64_t mismatch = reference[i - 1] == hypothesis[j - 1] ? 0 : 1;
      table[i][j] =
          std::min({Cell{table[i - 1][j - 1].cost + mismatch, EditStep::match_or_substitution},
                    Cell{table[i - 1][j].cost + 1, EditStep::deletion},
                    Cell{table[i][j - 1].cost + 1, EditStep::insertion}});
    }
  }
  return table;
}

std::vector<EditStep> traced_back(const std::vector<std::vector<Cell>>& table) {
  std::vector<EditStep> steps;
  for (std::size_t i = table.size() - 1, j = table.front().size() - 1; i + j > 0;) {
    steps.push_back(table[i][j].step);
    if (steps.back() != EditStep::insertion) i -= 1;
    if (steps.back() != EditStep::deletion) j -= 1;
  }
  std::ranges::reverse(steps);
  return steps;
}

std::vector<std::string_view> random_letters(std::size_t count, std::size_t kinds,
                                             std::uint64_t key) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  std::vector<std::string_view> letters;
  letters.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    letters.push_back(kLetters.substr(kernels::combine(key, i) % kinds, 1));
  return letters;
}

void expect_as_plain_table(Tokens reference, Tokens hypothesis) {
  const std::vector<std::vector<Cell>> table = plain_table(reference, hypothesis);
  EXPECT_EQ(levenshtein_distance(reference, hypothesis), table.back().back().cost);
  EXPECT_EQ(levenshtein_steps(reference, hypothesis), traced_back(table));
}

TEST(Levenshtein, GivesThePlainTablesDistanceAndBreaksTiesAsItDoes) {
  constexpr std::array<std::size_t, 11> kSizes{0, 1, 7, 63, 64, 65, 129, 256, 257, 512, 771};
  for (const std::size_t kinds : {1, 2, 26}) {
    for (const std::size_t rows : kSizes) {
      for (const std::size_t columns : kSizes) {
        SCOPED_TRACE(testing::Message() << rows << " by " << columns << " of " << kinds);
        expect_as_plain_table(random_letters(rows, kinds, 1), random_letters(columns, kinds, 2));
      }
    }
  }
}

TEST(Levenshtein, FollowsATranscriptThatSkipsAPassageAndLoops) {
  const std::vector<std::string_view> reference = random_letters(1001, 26, /*key=*/3);
  std::vector<std::string_view> hypothesis = reference;
  hypothesis.erase(hypothesis.begin() + 51, hypothesis.begin() + 250);
  hypothesis.insert(hypothesis.begin() + 601, 301, "loop");
  expect_as_plain_table(reference, hypothesis);
}

}  // namespace
}  // namespace shardvox::data
