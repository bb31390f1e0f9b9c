#include "data/manifests/reading.h"

namespace shardvox::data {

void Reading::take(const std::string& column, std::string_view purpose) {
  if (taken.try_emplace(column, purpose).second) left.erase(column);
}

void Reading::leave(const std::string& column) {
  constexpr std::size_t kMostNames = 100;  // some files have a key for each word or speaker
  if (left.size() < kMostNames && !taken.contains(column)) left.insert(column);
}

void Reading::doubt(const std::string& cause, const std::string& where, int64_t utterances) {
  doubts.try_emplace(cause, Doubt{where}).first->second.utterances += utterances;
}

void Reading::add(const Reading& later) {
  formats.insert(later.formats.begin(), later.formats.end());
  for (const auto& [column, purpose] : later.taken) take(column, purpose);
  for (const std::string& column : later.left) leave(column);
  for (const auto& [cause, each] : later.doubts) doubt(cause, each.where, each.utterances);
  largest_row_group_bytes = std::max(largest_row_group_bytes, later.largest_row_group_bytes);
}

std::string Reading::sentence() const {
  constexpr std::size_t kMostShown = 20;
  std::string text = fmt::format("read as {}", fmt::join(formats, " and "));
  std::vector<std::string> uses;
  uses.reserve(taken.size());
  for (const auto& [column, purpose] : taken)
    uses.push_back(fmt::format("{} is the {}", column, purpose));
  if (!uses.empty()) text += fmt::format("; {}", fmt::join(uses, ", "));
  if (!left.empty()) text += "; not used: " + list_some({left.begin(), left.end()}, kMostShown);
  return text;
}

}  // namespace shardvox::data
