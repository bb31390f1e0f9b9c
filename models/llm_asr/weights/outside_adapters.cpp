#include "models/llm_asr/weights/outside_adapters.h"

#include <set>

#include "engine/base/text/unicode.h"
#include "formats/pytorch/torch_file.h"
#include "hub/tokenizer_files.h"
#include "lora/peft_config.h"
#include "models/llm_asr/weights/saved_model.h"

namespace shardvox::asr {
namespace {

constexpr std::array kAdapterFiles{"adapter_model.safetensors", "adapter_model.bin"};

std::vector<fs::path> adapters_among(const fs::path& parent,
                                     const std::vector<std::string>& names) {
  std::vector<fs::path> folders;
  for (const std::string& name : names) {
    const fs::path folder = name.empty() ? parent : parent / name;
    if (fs::exists(folder / lora::kPeftConfigFile)) folders.push_back(folder);
  }
  return folders;
}

/// The alphas, and a checksum for each factor. Names are left out, since an export's adapter has
/// the base's and the MODEL in it has ours.
std::set<std::string> marks_of(const std::vector<fs::path>& adapters) {
  std::set<std::string> marks;
  for (const fs::path& folder : adapters) {
    marks.insert(
        dump_json(JsonObject::read(folder / lora::kPeftConfigFile).get<double>("lora_alpha")));
    for (const char* file : kAdapterFiles) {
      if (!fs::exists(folder / file)) continue;
      for (const auto& [name, weight] : formats::read_weight_file(folder / file)) {
        if (name.find(".lora_") != std::string::npos) marks.insert(sample_checksum({{"", weight}}));
      }
      break;
    }
  }
  return marks;
}

/// Older tokenizers do not list Whisper's timestamps, so those are left out.
std::set<std::pair<int64_t, std::string>> added_tokens_of(const JsonObject& tokenizer) {
  static const Regex timestamp(R"(^<\|[\d.]+\|>$)");
  std::set<std::pair<int64_t, std::string>> tokens;
  for (const JsonObject& token : tokenizer.objects("added_tokens")) {
    const auto text = token.get<std::string>("content");
    if (!timestamp.occurs_in(text)) tokens.emplace(token.get<int64_t>("id"), text);
  }
  return tokens;
}

/// The base's tokenizer is the one that is used, so tokens that only the adapter has would be lost.
void require_tokens_of_base(const std::string& key, const hub::Repository& adapter,
                            const Location& base) {
  if (!adapter.find("tokenizer.json") && !adapter.find("merges.txt")) return;
  const hub::Repository base_files(key, base, /*shapes_only=*/true);
  const JsonObject tokenizer =
      hub::read_tokenizer(hub::find_tokenizer_files(base_files, /*folder=*/""));
  const auto added = added_tokens_of(tokenizer);
  const JsonObject vocabulary = tokenizer.object("model").object("vocab");
  for (const auto& [id, text] : added_tokens_of(hub::read_tokenizer(adapter))) {
    if (added.contains({id, text}) || vocabulary.json().value(text, Json()) == id) continue;
    throw InputError(
        "{}: the PEFT adapter {} has added tokens that its base lacks, such as {:.80}. Merge it in "
        "PEFT "
        "with merge_and_unload(), save the model and the tokenizer to one folder, and give that",
        key, adapter.pinned().text, dump_json(text));
  }
}

}  // namespace

std::optional<AdaptedModel> find_adapted_model(const std::string& key,
                                               const hub::Repository& files) {
  const std::optional<fs::path> config_file = files.find(lora::kPeftConfigFile);
  if (!config_file) return std::nullopt;
  if (!files.find(kAdapterFiles.front())) files.find(kAdapterFiles.back());  // which fetches it
  const fs::path folder = config_file->parent_path();
  if (files.find("config.json") && !files.weights().empty()) return {{files.pinned(), folder}};

  const JsonObject config = JsonObject::read(*config_file);
  const auto name = config.get<std::string>("base_model_name_or_path", "");
  Location base;
  read_setting({name, config.where(), fs::current_path()}, base);
  if (base.is_folder() && !fs::exists(base.text))
    read_setting({name, config.where(), folder}, base);
  const bool is_findable = hub::is_on_hub(base) || (base.is_folder() && fs::exists(base.text));
  if (!is_findable)
    throw InputError(
        "{}: {} is a PEFT adapter, and the base that it names, {:.200}, is not here. Correct "
        "base_model_name_or_path in its {}, or train from that base with lora.init_from",
        key, files.pinned().text, dump_json(name), lora::kPeftConfigFile);
  if (hub::is_on_hub(base) && config.has("revision") && !base_commit(base))
    base.text += "@" + config.get<std::string>("revision");
  if (key != "model.encoder") require_tokens_of_base(key, files, base);
  return {{base, folder}};
}

std::vector<fs::path> changed_adapters(const fs::path& export_folder) {
  const std::vector<fs::path> visible = adapters_among(export_folder, {"", "encoder", "decoder"});
  const std::vector<fs::path> own = adapters_among(
      export_folder / kExportFolder, {"adapter", "encoder_adapter", "projector_adapter"});
  return std::ranges::includes(marks_of(own), marks_of(visible)) ? std::vector<fs::path>()
                                                                 : visible;
}

}  // namespace shardvox::asr
