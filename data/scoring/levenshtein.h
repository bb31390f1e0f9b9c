// Levenshtein distance and alignment, for texts as long as a recording's. Both take a step for each
// 64 pairs of tokens, and an alignment keeps only about the square root of its table's columns.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace shardvox::data {

/// Words or characters.
using Tokens = std::span<const std::string_view>;

enum class EditStep : std::uint8_t { match_or_substitution, deletion, insertion };

/// The fewest substitutions, deletions and insertions that turn the reference into the hypothesis.
std::int64_t levenshtein_distance(Tokens reference, Tokens hypothesis);

/// A cheapest alignment. It is traced from the end, and a tie goes to the first of EditStep.
std::vector<EditStep> levenshtein_steps(Tokens reference, Tokens hypothesis);

}  // namespace shardvox::data
