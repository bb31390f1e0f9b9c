#include "data/manifests/language_prefix.h"

#include "engine/base/text/ascii.h"

namespace shardvox::data {
namespace {

constexpr std::string_view kPrefixStart = "language ";
constexpr std::string_view kPrefixEnd = "<asr_text>";

}  // namespace

void take_language_prefix(Utterance& utterance) {
  const std::string_view text = trim(utterance.text);
  const std::size_t end = text.find(kPrefixEnd);
  if (!text.starts_with(kPrefixStart) || end == std::string_view::npos) return;
  utterance.language.from_prefix =
      trim(text.substr(kPrefixStart.size(), end - kPrefixStart.size()));
  utterance.text = std::string(text.substr(end + kPrefixEnd.size()));
}

std::string text_with_language_prefix(const Utterance& utterance) {
  const std::string& language = utterance.language.from_prefix;
  if (language.empty()) return utterance.text;
  return fmt::format("{}{}{}{}", kPrefixStart, language, kPrefixEnd, utterance.text);
}

}  // namespace shardvox::data
