#include "models/llm_asr/decoding/recording.h"

#include "engine/base/text/unicode.h"

namespace shardvox::asr {

void append_text(std::string& text, const std::string& more) {
  if (!text.empty() && !more.empty()) {
    constexpr std::size_t kMostCharacterBytes = 4;
    const std::string end = text.substr(text.size() - std::min(text.size(), kMostCharacterBytes));
    const std::string seam =
        fmt::format("{} {}", split_characters(end).back(), split_characters(more).front());
    if (data::Cleanup{{"chinese_spaces"}}(seam) == seam) text += ' ';
  }
  text += more;
}

void Recording::count(const Decoded& decoded) {
  if (decoded.cut) hypothesis_.cut = true;
  likelihood_.add(decoded.likelihood);
}

Hypothesis Recording::hypothesis() const {
  Hypothesis whole = hypothesis_;
  for (const Piece& piece : whole.pieces) append_text(whole.text, piece.text);
  whole.confidence = likelihood_.confidence();
  return whole;
}

}  // namespace shardvox::asr
