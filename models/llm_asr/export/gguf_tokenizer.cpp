#include "models/llm_asr/export/gguf_tokenizer.h"

#include "hub/tokenizer_files.h"

namespace shardvox::asr {
namespace {

enum GgufTokenType : std::uint8_t { kNormal = 1, kControl = 3, kUserDefined = 4, kUnused = 5 };

/// llama.cpp knows the ways of cutting text into words by name. Here they only cut the prompt.
std::string pre_tokenizer_name(const JsonObject& tokenizer) {
  const std::string stages = dump_json(tokenizer.json().value("pre_tokenizer", Json()));
  const auto has = [&](std::string_view text) { return stages.find(text) != std::string::npos; };
  if (!has("ByteLevel"))
    throw InputError(
        "only a decoder with a byte-level tokenizer, such as Qwen's, Llama 3's or SmolLM's, can be "
        "exported for llama.cpp");
  if (has("{N}{1,3}")) return "llama-bpe";
  if (has("Split")) return "qwen2";
  return has("Digits") ? "smollm" : "gpt-2";
}

Json merges_as_text(const JsonObject& tokenizer) {
  const JsonObject model = tokenizer.object("model");
  Json merges = Json::array();
  for (const Json& merge : model.at("merges")) {
    merges.push_back(
        merge.is_string()
            ? merge.get<std::string>()
            : fmt::format("{}", fmt::join(merge.get<std::vector<std::string>>(), " ")));
  }
  return merges;
}

}  // namespace

Json gguf_tokenizer(const SpeechLlm& llm) {
  const Base& base = *llm.family().base_of("decoder");
  const JsonObject file = hub::read_tokenizer(base.files, base.text_folder);
  std::vector<std::string> tokens;
  std::vector<int> types;
  for (int64_t id = 0; id < llm.decoder().vocabulary(); ++id) {
    const std::string token = llm.tokenizer().token(id);
    tokens.push_back(token.empty() ? fmt::format("[PAD{}]", id) : token);
    types.push_back(token.empty() ? kUnused : kNormal);
  }
  for (const JsonObject& added : file.objects("added_tokens")) {
    if (const auto id = llm.tokenizer().find(added.get<std::string>("content")))
      types.at(*id) = added.get("special", false) ? kControl : kUserDefined;
  }
  return {{"tokenizer.ggml.model", "gpt2"},
          {"tokenizer.ggml.pre", pre_tokenizer_name(file)},
          {"tokenizer.ggml.tokens", tokens},
          {"tokenizer.ggml.token_type", types},
          {"tokenizer.ggml.merges", merges_as_text(file)},
          {"tokenizer.ggml.eos_token_id", llm.stop_token()},
          // The prompt spells out any first token. Unless told, llama.cpp takes a comma for one.
          {"tokenizer.ggml.bos_token_id", llm.stop_token()},
          {"tokenizer.ggml.add_bos_token", false}};
}

}  // namespace shardvox::asr
