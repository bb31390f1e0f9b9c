#include "models/llm_asr/forced_ids.h"

#include "models/llm_asr/serving.h"

namespace shardvox::asr {
namespace {

constexpr const char* kForced = "forced_decoder_ids";

std::optional<std::string> name_of(const Json& id, const Json& ids_by_name) {
  for (const auto& item : ids_by_name.items()) {
    if (item.value() == id) return item.key();
  }
  return std::nullopt;
}

/// "nl" for <|nl|>.
std::string code_in(const std::string& token) {
  constexpr std::size_t kBracket = std::string_view("<|").size();
  return token.substr(kBracket, token.size() - 2 * kBracket);
}

}  // namespace

JsonObject read_generation_config(const hub::Repository& files) {
  JsonObject config = files.json("config.json");
  if (!files.find("generation_config.json")) return config;
  JsonObject own = files.json("generation_config.json");
  if (own.has(kForced) || !config.has(kForced)) return own;
  Json filled = own.json();
  filled[kForced] = config.at(kForced);
  return {filled, own.where()};
}

Json forced_request(const SpeechLlm& llm) {
  Json request = Json::object();
  const Json& known = llm.generation_settings();
  if (!known.contains("lang_to_id")) return request;
  const JsonObject generation = read_generation_config(llm.family().base_of("decoder")->files);
  if (generation.has("language") || generation.has("task")) return request;  // the newer form wins
  for (const Json& forced : generation.get(kForced, Json::array())) {
    if (!forced.is_array() || forced.size() != 2) generation.refuse(kForced);
    const Json& id = forced.back();
    if (id.is_null() || id == known.at("no_timestamps_token_id")) continue;
    if (const auto token = name_of(id, known.at("lang_to_id"))) {
      request[kLanguageKey] = code_in(*token);
    } else if (const auto task = name_of(id, known.at("task_to_id"))) {
      if (*task == "translate") request["model.task"] = *task;
    } else if (!llm.architecture().language.has_value()) {
      throw InputError(
          "the model's {} has {:.40}, which is neither a language nor a task of its tokenizer. "
          "Correct it, or set data.language",
          kForced, dump_json(id));
    }
  }
  return request;
}

}  // namespace shardvox::asr
