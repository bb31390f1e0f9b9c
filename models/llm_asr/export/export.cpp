#include "models/llm_asr/export/export.h"

#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "formats/pytorch/torch_file.h"
#include "lora/merge.h"
#include "lora/peft.h"
#include "models/llm_asr/weights/saved_model.h"

namespace shardvox::asr {
namespace {

std::string scope_of(const std::string& name) {
  return name.substr(0, name.find('.'));
}

/// What belongs to one top-level module, or for "" to all.
struct Part {
  Weights all;
  Weights changed;
  lora::Specs adapters;

  Part(const SpeechLlm& llm, const std::string& scope) {
    for (const nn::Parameter& parameter : llm.model().parameters()) {
      if (!scope.empty() && scope_of(parameter.name) != scope) continue;
      all[parameter.name] = parameter.source;
      if (parameter.origin != nn::Parameter::Origin::base)
        changed[parameter.name] = parameter.source;
    }
    for (const auto& entry : llm.adapters()) {
      if (scope.empty() || entry.first == scope) adapters.insert(entry);
    }
  }

  bool has_no_adapter_form() const { return adapters.empty() && !changed.empty(); }
};

bool is_quantised(const SpeechLlm& llm) {
  return llm.architecture().quantize.value_or("none") != "none";
}

void warn_if_quantised(const SpeechLlm& llm) {
  if (!is_quantised(llm)) return;
  log::warn(
      "the adapters were trained on quantised weights and are merged into the originals, so score "
      "the export again");
}

void patch_json_file(const fs::path& file, const Json& patch) {
  Json content = JsonObject::read(file).json();
  content.merge_patch(patch);
  write_atomically(file, dump_json(content, 2) + "\n");
}

/// Models that hold a language model have the key at several depths.
void untie_in(Json& config) {
  if (!config.is_object()) return;
  if (config.contains("tie_word_embeddings") || config.contains("vocab_size"))
    config["tie_word_embeddings"] = false;
  for (Json& inner : config) untie_in(inner);
}

void untie_in_config(const fs::path& file) {
  Json config = JsonObject::read(file).json();
  config["tie_word_embeddings"] = false;
  untie_in(config);
  write_atomically(file, dump_json(config, 2) + "\n");
}

class Exporter {
 public:
  Exporter(const SpeechLlm& llm, const fs::path& folder, const ExportOptions& options)
      : llm_(llm), folder_(folder), options_(options), description_(Description::of(llm)) {}

  void run() {
    if (const std::optional<Family::ServingTarget>& library = llm_.family().as_one_model) {
      export_for_runtime(llm_, *library, folder_);
      // As a MODEL, the export still refers to the bases as they came.
      kept_ = Part(llm_, "").changed;
      kept_.merge(unbased_weights());
    } else {
      write_bases();
    }
    description_.history = options_.history;
    description_.speech = options_.speech;
    write_model(folder_ / kExportFolder, description_, kept_);
  }

 private:
  void write_bases() {
    const Family& family = llm_.family();
    if (options_.merge && is_quantised(llm_)) {
      warn_if_quantised(llm_);
      description_.settings.erase("model.quantize");
    }
    if (options_.round && !options_.merge && options_.layout == nullptr &&
        std::ranges::none_of(family.bases, [&](const Base& base) {
          return Part(llm_, base.scope).has_no_adapter_form();
        }))
      throw InputError("--round is for whole weights, and this export has adapters; add --merge");
    WrittenBases written{.folder = folder_, .unbased = unbased_weights()};
    for (const Base& base : family.bases) written.places[base.scope] = write_base(base);
    kept_.insert(written.unbased.begin(), written.unbased.end());
    if (family.write_loader) family.write_loader(llm_, written);
  }

  Weights unbased_weights() const {
    Weights weights = Part(llm_, "").all;
    std::erase_if(weights, [this](const auto& entry) {
      return llm_.family().base_of(scope_of(entry.first)) != nullptr;
    });
    return weights;
  }

  /// Returns where a loader finds it, and any adapter for it.
  Json write_base(const Base& base) {
    const Part part(llm_, base.scope);
    const bool converts =
        options_.layout != nullptr && options_.layout->library != base.layout.library;
    if (!converts && (options_.merge || options_.layout != nullptr || part.has_no_adapter_form())) {
      write_whole(base, part, folder_ / base.scope);
      refer_to_own_copy(base, part);
      return {{"model", base.scope}};
    }

    // As a MODEL, the export still refers to the base as it came.
    kept_.insert(part.changed.begin(), part.changed.end());
    Json place{{"model", base_name(base.files.pinned())}};
    if (const auto commit = base_commit(base.files.pinned())) place["revision"] = *commit;
    if (converts) {
      write_converted(base, part, *options_.layout);
    } else if (!part.adapters.empty()) {
      write_adapter(base, part, folder_ / base.scope);
      place["adapter"] = base.scope;
    }
    return place;
  }

  void refer_to_own_copy(const Base& base, const Part& part) {
    description_.settings[base.key] = "../" + base.scope;
    description_.bases.erase(base.key);
    for (const auto& [scope, spec] : part.adapters) description_.adapters.erase(scope);
  }

  void write_adapter(const Base& base, const Part& part, const fs::path& to) const {
    lora::PeftAdapter adapter{part.adapters, part.changed};
    for (const auto& [name, weight] : part.changed) {
      const std::string bias = name.substr(0, name.rfind('.')) + ".bias";
      if (part.all.contains(bias))
        adapter.weights[bias] = part.all.at(bias);  // PEFT saves a module whole
    }
    llm_.decoder().add_tied_head(adapter.weights);
    const Naming naming = base.layout.peft_naming.value_or(base.layout.naming);
    if (!base.layout.peft_note.empty()) log::info("{}", base.layout.peft_note);
    lora::write_peft(to, adapter, base_name(base.files.pinned()),
                     [&](const std::string& name) { return naming.stored_name(name); });
    if (const auto commit = base_commit(base.files.pinned()))
      patch_json_file(to / "adapter_config.json", {{"revision", *commit}});
  }

  Weights merged(const Base& base, const Part& part) const {
    Weights weights = part.all;
    lora::merge(part.adapters, weights);
    if (options_.round) {
      for (const auto& [name, weight] : base.layout.naming.to_own(base.stored)) {
        if (weights.contains(name)) weights.at(name).type = weight.type;
      }
    }
    return weights;
  }

  void write_whole(const Base& base, const Part& part, const fs::path& to) const {
    const StoredFormat& layout = base.layout;
    Weights own = merged(base, part);
    if (layout.repeats_tied_table ||
        base.stored.contains(layout.naming.stored_name("decoder.lm_head.weight")))
      llm_.decoder().add_tied_head(own);
    Weights stored = base.layout.naming.to_stored(own);
    stored.insert(base.stored.begin(), base.stored.end());  // what Shardvox does not use
    for (const auto& [name, file] : base.side_files()) {
      fs::create_directories((to / name).parent_path());
      File(to / name, File::Mode::create).write(read_file(file));
    }
    if (own.contains(TokenTables::kHead) && llm_.decoder().tables().was_untied())
      untie_in_config(to / base.text_folder / "config.json");
    update_generation_config(to / "generation_config.json");
    write_weight_file(layout, to, stored);
  }

  void update_generation_config(const fs::path& file) const {
    const Json settings = llm_.prompt().generation_settings();
    if (settings.empty() || !fs::exists(file)) return;
    patch_json_file(file, settings);
  }

  /// The weights alone, since the base's other files are not that library's.
  void write_converted(const Base& base, const Part& part, const StoredFormat& layout) const {
    if (!layout.conversion_warning.empty()) log::warn("{}", layout.conversion_warning);
    if (llm_.decoder().tables().was_untied())
      log::warn(
          "this model has an output layer of its own, so set tie_word_embeddings to false in the "
          "language model's config.json where you load {}",
          layout.weight_file);
    Weights own = merged(base, part);
    if (layout.repeats_tied_table) llm_.decoder().add_tied_head(own);
    write_weight_file(layout, folder_, layout.naming.to_stored(own));
  }

  void write_weight_file(const StoredFormat& layout, const fs::path& to,
                         const Weights& stored) const {
    if (layout.format == StoredFormat::Format::torch) {
      formats::write_torch_file(to / layout.weight_file, stored);
    } else {
      write_safetensors(to / layout.weight_file, stored);
    }
  }

  const SpeechLlm& llm_;
  const fs::path& folder_;
  const ExportOptions& options_;
  Description description_;  ///< of the export as a MODEL
  Weights kept_;             ///< what that needs beyond its bases
};

}  // namespace

void export_model(const SpeechLlm& llm, const fs::path& folder, const ExportOptions& options) {
  Exporter(llm, folder, options).run();
}

void export_for_runtime(const SpeechLlm& llm, const Family::ServingTarget& runtime,
                        const fs::path& folder) {
  warn_if_quantised(llm);
  Part whole(llm, "");
  lora::merge(whole.adapters, whole.all);
  runtime.write(llm, whole.all, folder);
}

}  // namespace shardvox::asr
