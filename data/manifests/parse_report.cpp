#include "data/manifests/parse_report.h"

namespace shardvox::data {

void ParseReport::take(const std::string& column, std::string_view purpose) {
  if (!taken.try_emplace(column, purpose).second) return;
  left.erase(column);
  left_numbers.erase(column);
}

void ParseReport::leave(const std::string& column, bool holds_number) {
  constexpr std::size_t kMostNames = 100;  // some files have a key for each word or speaker
  if (left.size() < kMostNames && !taken.contains(column)) left.insert(column);
  if (holds_number && left.contains(column)) left_numbers.insert(column);
}

void ParseReport::warn(const std::string& cause, const Warning& more) {
  const auto [entry, is_first] = warnings.try_emplace(cause, more);
  if (!is_first) entry->second.utterances += more.utterances;
}

void ParseReport::add(const ParseReport& later) {
  formats.insert(later.formats.begin(), later.formats.end());
  conversions.insert(later.conversions.begin(), later.conversions.end());
  for (const auto& [column, purpose] : later.taken) take(column, purpose);
  for (const std::string& column : later.left) leave(column, later.left_numbers.contains(column));
  for (const auto& [cause, each] : later.warnings) warn(cause, each);
  largest_row_group_bytes = std::max(largest_row_group_bytes, later.largest_row_group_bytes);
}

std::string ParseReport::sentence() const {
  constexpr std::size_t kMostShown = 20;
  std::string text = fmt::format("read as {}", fmt::join(formats, " and "));
  std::vector<std::string> uses;
  uses.reserve(taken.size());
  for (const auto& [column, purpose] : taken)
    uses.push_back(fmt::format("{} is the {}", column, purpose));
  if (!uses.empty()) text += fmt::format("; {}", fmt::join(uses, ", "));
  for (const std::string& conversion : conversions) text += "; " + conversion;
  if (!left.empty()) text += "; not used: " + list_some({left.begin(), left.end()}, kMostShown);
  return text;
}

}  // namespace shardvox::data
