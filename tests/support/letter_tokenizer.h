#pragma once

#include "formats/tokenizer/tokenizer.h"

namespace shardvox {

/// A token for each ASCII character, followed by `specials`. Its ids spell their text back exactly.
inline formats::Tokenizer letter_tokenizer(const std::vector<std::string>& specials) {
  constexpr int kLetters = 128;
  Json vocabulary;
  for (int id = 0; id < kLetters; ++id) vocabulary[std::string(1, static_cast<char>(id))] = id;
  Json added = Json::array();
  for (const std::string& token : specials)
    added.push_back({{"id", kLetters + added.size()}, {"content", token}, {"special", true}});
  const Json config{{"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}},
                    {"added_tokens", added},
                    {"decoder", {{"type", "Fuse"}}}};
  return formats::Tokenizer({config, "the test's tokenizer"});
}

}  // namespace shardvox
