// Myers' bit-parallel algorithm, in Hyyrö's form. The table has a row for each token of the
// reference and a column for each of the hypothesis. Neighbouring cells differ by at most 1, so a
// column is kept as bits that say where it rises and falls.
#include "data/scoring/levenshtein.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace shardvox::data {
namespace {

using Bits = std::uint64_t;

constexpr std::size_t kBlockRows = 64;
constexpr std::size_t kTopBit = kBlockRows - 1;

/// Some rows of a column. By default those of the first column, which counts the rows.
struct Block {
  Bits rises = ~Bits{0};  ///< the cell is 1 more than the one above
  Bits falls = 0;         ///< the cell is 1 less than the one above
  Bits equals_diagonal = 0;
};

using Column = std::vector<Block>;

std::size_t blocks_for(std::size_t rows) {
  return (rows + kBlockRows - 1) / kBlockRows;
}

Bits bit_of(std::size_t row) {
  return Bits{1} << (row % kBlockRows);
}

class DistanceTable {
 public:
  explicit DistanceTable(Tokens reference) : matches_(blocks_for(reference.size())) {
    for (std::size_t row = 0; row < reference.size(); ++row) {
      std::vector<Occurrences>& own = occurrences_[reference[row]];
      const std::size_t block = row / kBlockRows;
      if (own.empty() || own.back().block != block) own.push_back({block});
      own.back().rows |= bit_of(row);
    }
  }

  /// Makes `column` the next one, which is for `token`. It may lack the last blocks, since no row
  /// depends on a later one.
  void advance(Column& column, std::string_view token) {
    mark_matches(token);
    Bits sum_carry = 0;
    Bits gain_carry = 1;  // the top row counts the columns
    Bits loss_carry = 0;
    for (std::size_t index = 0; index < column.size(); ++index) {
      const Block before = column[index];
      const Bits matches = matches_[index];
      const Bits rising_matches = matches & before.rises;
      const Bits sum = rising_matches + before.rises + sum_carry;
      sum_carry = (rising_matches | (before.rises & ~sum)) >> kTopBit;
      const Bits equals_diagonal = (sum ^ before.rises) | matches | before.falls;

      // A cell gains or loses 1 against the one to its left.
      const Bits gains = before.falls | ~(equals_diagonal | before.rises);
      const Bits losses = before.rises & equals_diagonal;
      const Bits gains_above = (gains << 1U) | gain_carry;
      const Bits losses_above = (losses << 1U) | loss_carry;
      gain_carry = gains >> kTopBit;
      loss_carry = losses >> kTopBit;
      column[index] = {.rises = losses_above | ~(equals_diagonal | gains_above),
                       .falls = equals_diagonal & gains_above,
                       .equals_diagonal = equals_diagonal};
    }
  }

 private:
  /// Only the blocks that have a token are listed, since a text may have thousands of tokens.
  struct Occurrences {
    std::size_t block;
    Bits rows = 0;
  };

  void mark_matches(std::string_view token) {
    std::ranges::fill(matches_, 0);
    const auto found = occurrences_.find(token);
    if (found == occurrences_.end()) return;
    for (const auto& [block, rows] : found->second) matches_[block] = rows;
  }

  std::unordered_map<std::string_view, std::vector<Occurrences>> occurrences_;
  std::vector<Bits> matches_;
};

EditStep step_into(const Column& column, std::size_t row, bool is_match) {
  const Block& block = column[row / kBlockRows];
  const bool substitution_is_cheapest = (block.equals_diagonal & bit_of(row)) == 0;
  if (is_match || substitution_is_cheapest) return EditStep::match_or_substitution;
  return (block.rises & bit_of(row)) != 0 ? EditStep::deletion : EditStep::insertion;
}

}  // namespace

std::int64_t levenshtein_distance(Tokens reference, Tokens hypothesis) {
  DistanceTable table(reference);
  Column column(blocks_for(reference.size()));
  for (const std::string_view token : hypothesis) table.advance(column, token);
  std::int64_t distance = std::ssize(hypothesis);
  for (std::size_t row = 0; row < reference.size(); ++row) {
    const Block& block = column[row / kBlockRows];
    if ((block.rises & bit_of(row)) != 0) distance += 1;
    if ((block.falls & bit_of(row)) != 0) distance -= 1;
  }
  return distance;
}

std::vector<EditStep> levenshtein_steps(Tokens reference, Tokens hypothesis) {
  constexpr std::size_t kLeastStride = 256;  // so that an ordinary utterance takes one pass
  const auto root = static_cast<std::size_t>(std::sqrt(static_cast<double>(hypothesis.size())));
  const std::size_t stride = std::max(kLeastStride, root);

  // The way back computes each stretch of columns again, from the checkpoint before it.
  DistanceTable table(reference);
  std::vector<Column> checkpoints{Column(blocks_for(reference.size()))};
  for (std::size_t first = 0; first + stride < hypothesis.size(); first += stride) {
    Column column = checkpoints.back();
    for (const std::string_view token : hypothesis.subspan(first, stride))
      table.advance(column, token);
    checkpoints.push_back(std::move(column));
  }

  std::vector<EditStep> steps;
  std::vector<Column> stretch(std::min(stride, hypothesis.size()));
  std::size_t rows = reference.size();
  std::size_t columns = hypothesis.size();
  while (rows > 0 && columns > 0) {
    Column column = std::move(checkpoints.back());
    checkpoints.pop_back();
    column.resize(blocks_for(rows));
    const std::size_t first = checkpoints.size() * stride;
    for (std::size_t index = first; index < columns; ++index) {
      table.advance(column, hypothesis[index]);
      stretch[index - first] = column;
    }
    while (rows > 0 && columns > first) {
      const bool is_match = reference[rows - 1] == hypothesis[columns - 1];
      const EditStep step = step_into(stretch[columns - 1 - first], rows - 1, is_match);
      steps.push_back(step);
      if (step != EditStep::insertion) rows -= 1;
      if (step != EditStep::deletion) columns -= 1;
    }
  }
  steps.insert(steps.end(), rows, EditStep::deletion);
  steps.insert(steps.end(), columns, EditStep::insertion);
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace shardvox::data
