#include "engine/base/error.h"

#include <algorithm>
#include <span>

#include "engine/base/text/edit_distance.h"

namespace shardvox {

std::string list_some(const std::vector<std::string>& items, std::size_t most) {
  const auto shown = std::span(items).first(std::min(most, items.size()));
  std::string text = fmt::format("{}", fmt::join(shown, ", "));
  if (items.size() > most) text += fmt::format(" and {} more", items.size() - most);
  return text;
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const auto best = std::ranges::min_element(candidates, {}, [word](const std::string& candidate) {
    return edit_distance<std::string_view>(word, candidate);
  });
  return best == candidates.end() ? "" : *best;
}

}  // namespace shardvox
