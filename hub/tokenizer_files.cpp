#include "hub/tokenizer_files.h"

#include <set>

#include "engine/base/text/text_stream.h"
#include "formats/tokenizer/tekken.h"

namespace shardvox::hub {
namespace {

constexpr const char* kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// What tokenizer.json would say of the class, which the other files leave to transformers' code.
Json stages_of(const JsonObject& config) {
  const auto name = config.get<std::string>("tokenizer_class");
  const bool is_whispers = name.starts_with("WhisperTokenizer");
  if (!is_whispers && !name.starts_with("Qwen2Tokenizer"))
    config.refuse("tokenizer_class", "save the tokenizer as tokenizer.json with transformers");
  const Json bytes{{"type", "ByteLevel"},
                   {"add_prefix_space", config.get("add_prefix_space", false)},
                   {"trim_offsets", true},
                   {"use_regex", is_whispers}};
  if (is_whispers) return {{"pre_tokenizer", bytes}, {"decoder", bytes}};
  const Json words{{"type", "Split"},
                   {"pattern", {{"Regex", kQwenWords}}},
                   {"behavior", "Isolated"},
                   {"invert", false}};
  return {{"normalizer", {{"type", "NFC"}}},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {words, bytes}}}},
          {"decoder", bytes}};
}

Json read_merges(const fs::path& file) {
  Json merges = Json::array();
  TextStream stream(file);
  while (const auto line = stream.line()) {
    if (line->line > 1 || !line->text.starts_with("#version")) merges.push_back(line->text);
  }
  return merges;
}

Json read_added_tokens(const Repository& files, const std::string& folder,
                       const JsonObject& config) {
  Json added = Json::array();
  if (!config.has("added_tokens_decoder")) {  // before transformers 4.34
    const JsonObject ids = files.json(folder + "added_tokens.json");
    for (const auto& item : ids.json().items()) {
      const bool is_word = !item.key().starts_with('<') && !item.key().starts_with('[');
      added.push_back({{"content", item.key()}, {"id", item.value()}, {"special", !is_word}});
    }
    return added;
  }
  const JsonObject tokens = config.object("added_tokens_decoder");
  for (const auto& item : tokens.json().items()) {
    added.push_back(tokens.object(item.key()).json());
    added.back()["id"] = parse_json(item.key(), tokens.where());
  }
  return added;
}

/// transformers also takes those that only tokenizer_config.json lists.
JsonObject with_all_added_tokens(const Repository& files, const std::string& folder) {
  JsonObject tokenizer = files.json(folder + "tokenizer.json");
  if (!files.find(folder + "tokenizer_config.json")) return tokenizer;
  const JsonObject config = files.json(folder + "tokenizer_config.json");
  if (!config.has("added_tokens_decoder")) return tokenizer;
  std::set<int> known;
  for (const JsonObject& token : tokenizer.objects("added_tokens"))
    known.insert(token.get<int>("id"));
  Json missing = Json::array();
  for (const Json& token : read_added_tokens(files, folder, config)) {
    if (!known.contains(JsonObject(token, config.where()).get<int>("id"))) missing.push_back(token);
  }
  if (missing.empty()) return tokenizer;
  Json whole = tokenizer.json();
  for (const Json& token : missing) whole["added_tokens"].push_back(token);
  return {std::move(whole), tokenizer.where()};
}

bool has_tokenizer(const Repository& files, const std::string& folder) {
  return std::ranges::any_of(
      std::array{"tokenizer.json", "merges.txt", "tekken.json", "tokenizer.model"},
      [&](const char* name) { return files.find(folder + name).has_value(); });
}

}  // namespace

Repository find_tokenizer_files(const Repository& files, const std::string& folder) {
  if (!folder.empty() || has_tokenizer(files, folder)) return files;
  const fs::path own = files.pinned().text;
  const bool is_checkpoint =
      files.pinned().is_folder() &&
      (files.find("trainer_state.json") || own.filename().string().starts_with("checkpoint-"));
  std::vector<Location> others;
  if (is_checkpoint) others.push_back({own.parent_path()});
  Location base;
  read_setting(
      {files.json("config.json").get<std::string>("_name_or_path", ""), "_name_or_path", {}}, base);
  if (is_on_hub(base) || (base.is_folder() && fs::is_directory(base.text))) others.push_back(base);
  for (const Location& other : others) {
    Repository lender("the tokenizer's model", other, /*shapes_only=*/true);
    if (has_tokenizer(lender, folder)) return lender;
  }
  throw InputError(
      "{} has no tokenizer.json. Copy the tokenizer's files there from the model that it was tuned "
      "from: AutoTokenizer.from_pretrained(BASE).save_pretrained(FOLDER)",
      files.pinned().text);
}

JsonObject read_tokenizer(const Repository& files, const std::string& folder) {
  if (files.find(folder + "tokenizer.json")) return with_all_added_tokens(files, folder);
  const auto merges_file = files.find(folder + "merges.txt");
  if (!merges_file && files.find(folder + "tekken.json"))
    return formats::from_tekken(files.json(folder + "tekken.json"));
  if (!merges_file && files.find(folder + "tokenizer.model"))
    throw InputError(
        "{} has its tokenizer only as SentencePiece's tokenizer.model. Write its tokenizer.json "
        "with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        files.pinned().text);
  if (!merges_file) return files.json(folder + "tokenizer.json");
  const JsonObject config = files.json(folder + "tokenizer_config.json");
  Json tokenizer = stages_of(config);
  tokenizer["added_tokens"] = read_added_tokens(files, folder, config);
  // An export may write this file, and Hugging Face's library wants every field, in order of ids.
  auto& added = tokenizer["added_tokens"].get_ref<Json::array_t&>();
  for (Json& token : added) {
    for (const char* field : {"single_word", "lstrip", "rstrip", "normalized", "special"})
      token.emplace(field, false);
  }
  std::ranges::stable_sort(added, {}, [](const Json& token) { return token.at("id"); });
  tokenizer["model"] = {{"type", "BPE"},
                        {"vocab", files.json(folder + "vocab.json").json()},
                        {"merges", read_merges(*merges_file)}};
  return {tokenizer, merges_file->string()};
}

}  // namespace shardvox::hub
