#include "formats/tokenizer/tekken.h"

#include "engine/base/text/base64.h"
#include "formats/tokenizer/pipeline.h"

namespace shardvox::formats {
namespace {

/// Its ids follow those that are kept for special tokens, and the file may list more than are used.
Json tekken_vocabulary(const JsonObject& tekken, int64_t specials, int64_t size) {
  Json vocabulary = Json::object();
  for (const JsonObject& token : tekken.objects("vocab")) {
    const int64_t id = specials + token.get<int>("rank");
    if (id >= size) continue;
    const std::optional<std::string> bytes = from_base64(token.get<std::string>("token_bytes"));
    if (!bytes) token.refuse("token_bytes", "expected base64");
    vocabulary[byte_level_text(*bytes)] = id;
  }
  return vocabulary;
}

}  // namespace

JsonObject from_tekken(const JsonObject& tekken) {
  const JsonObject config = tekken.object("config");
  Json specials = Json::array();
  for (const JsonObject& token : tekken.objects("special_tokens"))
    specials.push_back(
        {{"content", token.at("token_str")}, {"id", token.at("rank")}, {"special", true}});
  const Json words{
      {"type", "Split"}, {"pattern", {{"Regex", config.at("pattern")}}}, {"behavior", "Isolated"}};
  const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  Json tokenizer{{"added_tokens", specials},
                 {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {words, bytes}}}},
                 {"decoder", bytes},
                 {"model", {{"type", "BPE"}, {"ignore_merges", true}, {"merges_by_id", true}}}};
  tokenizer["model"]["vocab"] = tekken_vocabulary(tekken, config.size("default_num_special_tokens"),
                                                  config.size("default_vocab_size"));
  return {std::move(tokenizer), tekken.where()};
}

}  // namespace shardvox::formats
