#include "models/llm_asr/families/registry.h"

#include "hub/other_runtimes.h"

namespace shardvox::asr {

// Declares and calls the one function that a family's file defines, so that no header need list it.
#define SHARDVOX_FAMILY(function)  \
  [] {                             \
    extern FamilyEntry function(); \
    return function();             \
  }()

std::span<const FamilyEntry> all_families() {
  // clang-format off
  static const std::vector<FamilyEntry> entries{
      SHARDVOX_FAMILY(composed_family),  // it must stay first
      SHARDVOX_FAMILY(qwen3_asr_family),
      SHARDVOX_FAMILY(fun_asr_nano_family),
      SHARDVOX_FAMILY(voxtral_family),
      SHARDVOX_FAMILY(qwen2_audio_family),
      SHARDVOX_FAMILY(whisper_family),
  };
  // clang-format on
  return entries;
}

std::span<const FamilyEntry> whole_families() {
  return all_families().subspan(1);
}

namespace {

const FamilyEntry& recognise(const hub::Repository& files) {
  const std::span<const FamilyEntry> entries = whole_families();
  const std::optional<fs::path> config_file = files.find("config.json");
  if (!config_file || !JsonObject::read(*config_file).has("model_type")) {
    for (const FamilyEntry& entry : entries) {
      if (!entry.other_config_file.empty() && files.find(entry.other_config_file)) return entry;
    }
  }

  const JsonObject config = files.json("config.json");
  // On a hub, no listing has shown what else it is.
  if (!config.has("model_type") && (files.find("vocabulary.json") || files.find("vocabulary.txt")))
    hub::refuse_converted_model("model.pretrained", config_file.value().parent_path());
  const auto found =
      std::ranges::find(entries, config.get<std::string>("model_type"), &FamilyEntry::model_type);
  if (found == entries.end()) {
    std::vector<std::string> types;
    std::ranges::transform(entries, std::back_inserter(types), &FamilyEntry::model_type);
    config.refuse("model_type",
                  fmt::format("a whole speech LLM can be {}. Give an encoder and a language model "
                              "as model.encoder and model.decoder",
                              fmt::join(types, " or ")));
  }
  config.expect("quantization_config", nullptr);
  return *found;
}

Family open_as(const FamilyEntry& entry, const hub::Repository& files,
               const Architecture& architecture) {
  architecture.family_options.refuse_all_but(entry.name);
  Family family = entry.open(files, architecture);
  family.name = entry.name;
  return family;
}

}  // namespace

Family open_family(const Architecture& architecture) {
  const bool is_whole = !architecture.pretrained.text.empty();
  const bool has_encoder = !architecture.encoder.text.empty();
  const bool is_composed = has_encoder || !architecture.decoder.text.empty();
  if (!is_whole && !is_composed)
    throw InputError("no model is set; give model.pretrained, or model.encoder and model.decoder");
  if (is_whole && is_composed)
    throw InputError(
        "{} is for a composed model, and model.pretrained names a whole one; leave one of them out",
        has_encoder ? "model.encoder" : "model.decoder");
  if (is_composed) {
    const hub::Repository encoder("model.encoder", architecture.encoder, architecture.shapes_only);
    return open_as(all_families().front(), encoder, architecture);
  }
  const hub::Repository files("model.pretrained", architecture.pretrained,
                              architecture.shapes_only);
  return open_as(recognise(files), files, architecture);
}

bool holds_pretrained_model(const fs::path& folder) {
  return fs::exists(folder / "config.json") ||
         std::ranges::any_of(whole_families(), [&](const FamilyEntry& entry) {
           return !entry.other_config_file.empty() && fs::exists(folder / entry.other_config_file);
         });
}

std::vector<FormatName> all_export_formats() {
  std::vector<FormatName> formats{kTransformersFormat};
  for (const FamilyEntry& entry : all_families()) {
    for (const OfferedFormat& offer : entry.export_formats) {
      if (std::ranges::count(formats, offer.format.name, &FormatName::name) == 0)
        formats.push_back(offer.format);
    }
  }
  return formats;
}

const ExportFormat& find_export_format(const Family& family, const std::string& name) {
  for (const ExportFormat& format : family.exports) {
    if (format.name == name) return format;
  }
  std::string_view reader;
  std::vector<std::string> models;
  for (const FamilyEntry& entry : all_families()) {
    for (const OfferedFormat& offer : entry.export_formats) {
      if (offer.format.name != name) continue;
      reader = offer.format.reader;
      models.push_back(offer.condition.empty() ? entry.name : entry.name + " " + offer.condition);
    }
  }
  if (models.empty()) throw InputError("there is no format {}; see `shardvox export --help`", name);
  throw InputError("this model has no {} format. {} takes {}", name, reader,
                   fmt::join(models, ", or "));
}

}  // namespace shardvox::asr
