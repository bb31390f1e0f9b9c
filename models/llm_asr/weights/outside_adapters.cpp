#include "models/llm_asr/weights/outside_adapters.h"

#include <set>

#include "formats/pytorch/torch_file.h"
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
