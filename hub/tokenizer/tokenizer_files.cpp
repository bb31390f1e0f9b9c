#include "hub/tokenizer/tokenizer_files.h"

#include "io/text_stream.h"

namespace shardvox::hub {
namespace {

constexpr const char* kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

JsonObject read_tokenizer(const Repository& files, const std::string& folder) {
  const auto merges_file =
      files.find(folder + "tokenizer.json") ? std::nullopt : files.find(folder + "merges.txt");
  if (!merges_file) return files.json(folder + "tokenizer.json");
  const JsonObject config = files.json(folder + "tokenizer_config.json");
  if (!config.get<std::string>("tokenizer_class").starts_with("Qwen2Tokenizer"))
    config.refuse("tokenizer_class", "save the tokenizer as tokenizer.json with transformers");
  Json merges = Json::array();
  io::TextStream stream(*merges_file);
  while (const auto line = stream.line()) {
    if (line->line > 1 || !line->text.starts_with("#version")) merges.push_back(line->text);
  }
  Json added = Json::array();
  const JsonObject tokens = config.object("added_tokens_decoder");
  for (const auto& item : tokens.json().items())
    added.emplace_back(tokens.object(item.key()).json())["id"] =
        parse_json(item.key(), tokens.where());
  const Json bytes{{"type", "ByteLevel"},
                   {"add_prefix_space", config.get("add_prefix_space", false)},
                   {"use_regex", false}};
  const Json words{
      {"type", "Split"}, {"pattern", {{"Regex", kQwenWords}}}, {"behavior", "Isolated"}};
  return {
      {{"model",
        {{"type", "BPE"}, {"vocab", files.json(folder + "vocab.json").json()}, {"merges", merges}}},
       {"added_tokens", added},
       {"normalizer", {{"type", "NFC"}}},
       {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {words, bytes}}}},
       {"decoder", bytes}},
      merges_file->string()};
}

}  // namespace shardvox::hub
