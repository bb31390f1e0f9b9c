#include "models/llm_asr/export/side_files.h"

#include "hub/tokenizer_files.h"

namespace shardvox::asr {
namespace {

void write_json(const fs::path& file, const Json& content) {
  write_atomically(file, dump_json(content, 2) + "\n");
}

void copy_side_file(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  File(to, File::Mode::create).write(read_file(from));
}

bool holds(const SpeechLlm& llm, const Base& base, const char* scope) {
  return llm.family().base_of(scope) == &base;
}

/// Some files of which a loader needs one.
void require_one_of(const Base& base, const std::map<std::string, fs::path>& files,
                    const std::vector<std::string>& names) {
  if (std::ranges::any_of(names, [&](const std::string& name) { return files.contains(name); }))
    return;
  for (const std::string& name : names) {
    if (base.files.is_unanswered(name))
      throw InputError(
          "the export may need {} of {}, which is not cached, and the hub cannot be asked. Export "
          "where it can, or run `shardvox prepare` there",
          name, base.files.pinned().text);
  }
}

void require_complete(const SpeechLlm& llm, const Base& base,
                      const std::map<std::string, fs::path>& files) {
  if (!base.text_folder.empty()) return;  // FunASR reads only what training does
  if (holds(llm, base, "encoder"))
    require_one_of(base, files, {"preprocessor_config.json", "processor_config.json"});
  if (!holds(llm, base, "decoder")) return;
  require_one_of(base, files, {"tokenizer_config.json", "tekken.json"});
  const auto config = files.find("tokenizer_config.json");
  const bool config_has_template =
      config != files.end() && JsonObject::read(config->second).has("chat_template");
  if (llm.family().in_transformers.has_chat_template && !config_has_template)
    require_one_of(base, files, {"chat_template.jinja", "chat_template.json"});
}

/// CTranslate2's converter and faster-whisper take only these two forms.
void add_missing_files(const SpeechLlm& llm, const Base& base, const fs::path& to) {
  const TransformersUse& use = llm.family().in_transformers;
  if (use.classes.empty() || !base.text_folder.empty()) return;
  if (!fs::exists(to / "tokenizer.json") && fs::exists(to / "merges.txt"))
    write_json(to / "tokenizer.json", hub::read_tokenizer(base.tokenizer_files()).json());
  if (fs::exists(to / "preprocessor_config.json")) return;
  Json front_end = use.front_end;
  front_end["processor_class"] = use.classes + "Processor";
  front_end.update(read_front_end(base.files).json());
  write_json(to / "preprocessor_config.json", front_end);
}

void set_at_any_depth(Json& config, const std::string& key, const Json& value) {
  if (!config.is_object()) return;
  if (config.contains(key)) config[key] = value;
  for (Json& inner : config) set_at_any_depth(inner, key, value);
}

}  // namespace

void patch_json_file(const fs::path& file, const Json& patch) {
  Json content = fs::exists(file) ? JsonObject::read(file).json() : Json::object();
  content.merge_patch(patch);
  write_json(file, content);
}

void set_in_config(const fs::path& file, const std::string& key, const Json& value) {
  Json config = JsonObject::read(file).json();
  set_at_any_depth(config, key, value);
  write_json(file, config);
}

Json generation_settings(const SpeechLlm& llm, const DecodeConfig& decode) {
  Json settings = llm.generation_settings();
  for (const char* key :
       {"do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "no_repeat_ngram_size",
        "num_beams", "length_penalty", "early_stopping", "_from_model_config", "return_timestamps",
        "min_length", "min_new_tokens", "bad_words_ids", "sequence_bias"})
    settings[key] = nullptr;
  settings.emplace("max_new_tokens", nullptr);  // unless the prompt has a limit of its own
  if (decode.beams > 1)
    settings.update({{"num_beams", decode.beams},
                     {"length_penalty", decode.length_penalty},
                     {"early_stopping", true}});
  return settings;
}

void copy_licences(const Base& base, const fs::path& to) {
  for (const auto& [name, file] : base.licence_files()) {
    const bool is_taken = fs::exists(to / name);
    copy_side_file(file, to / (is_taken ? fmt::format("{}.{}", name, base.scope) : name));
  }
}

void write_side_files(const SpeechLlm& llm, const Base& base, const DecodeConfig& decode,
                      bool is_adapter, const fs::path& to) {
  std::map<std::string, fs::path> files = base.side_files();
  require_complete(llm, base, files);
  // With it, transformers would look for whole weights in the adapter's folder.
  if (is_adapter) files.erase("config.json");
  for (const auto& [name, file] : files) copy_side_file(file, to / name);
  copy_licences(base, to);
  add_missing_files(llm, base, to);
  if (holds(llm, base, "decoder"))
    patch_json_file(to / base.text_folder / "generation_config.json",
                    generation_settings(llm, decode));
}

}  // namespace shardvox::asr
