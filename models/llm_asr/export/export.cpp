#include "models/llm_asr/export/export.h"

#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "formats/pytorch/torch_file.h"
#include "lora/merge.h"
#include "lora/peft.h"
#include "lora/peft_config.h"
#include "models/llm_asr/export/side_files.h"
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

void note_if_quantised(const SpeechLlm& llm) {
  if (!llm.architecture().is_quantised()) return;
  log::warn(
      "the adapters were trained on quantised weights, and are exported for the originals. So the "
      "card gives no scores; score the export again");
}

/// As a MODEL, an export is what other programs will run.
Description describe_export(const SpeechLlm& llm) {
  Description description = Description::of(llm);
  if (llm.architecture().is_quantised()) description.settings.erase("model.quantize");
  return description;
}

void untie_in_config(const fs::path& file) {
  set_in_config(file, "tie_word_embeddings", false);
  Json patch{{"tie_word_embeddings", false}};
  if (JsonObject::read(file).has("text_config")) patch["text_config"] = patch;
  patch_json_file(file, patch);
}

/// transformers loads every weight in the type that the config names.
void widen_in_config(const fs::path& file) {
  for (const char* key : {"dtype", "torch_dtype"}) set_in_config(file, key, "float32");
  patch_json_file(file, {{"dtype", "float32"}});
}

void write_weight_file(const StoredFormat& layout, const fs::path& to, const Weights& stored) {
  if (layout.format == StoredFormat::Format::torch) {
    formats::write_torch_file(to / layout.weight_file, stored);
  } else {
    write_safetensors(to / layout.weight_file, stored);
  }
}

/// PEFT needs transformers' layout, and a base in whose folder it finds no other adapter.
bool takes_adapter(const Base& base) {
  return base.layout.format == StoredFormat::Format::safetensors &&
         !base.files.find(lora::kPeftConfigFile);
}

std::string usage_of_bases(const SpeechLlm& llm, const ExportOptions& options,
                           const fs::path& folder) {
  if (fs::exists(folder / "load.py"))
    return "In this folder:\n\n```sh\npython load.py audio.wav\n```\n";
  const ExportFormat::Usage& own = llm.family().bases.front().layout.own_usage;
  const bool is_adapter = fs::exists(folder / lora::kPeftConfigFile);
  if (own && is_adapter)
    return "This is a PEFT adapter for a base in its maker's own layout. Export with `--merge` for "
           "a folder that runs by itself.\n";
  return own ? own(llm, options, folder) : transformers_usage(llm, options, folder);
}

Weights unbased_weights(const SpeechLlm& llm) {
  Weights weights = Part(llm, "").all;
  std::erase_if(weights, [&](const auto& entry) {
    return llm.family().base_of(scope_of(entry.first)) != nullptr;
  });
  return weights;
}

/// Makes an export a MODEL. `kept` is what that needs beyond its bases.
void write_description(const fs::path& folder, Description description,
                       const ExportOptions& options, const Weights& kept) {
  description.history = options.history;
  description.speech = options.speech;
  description.serving = options.serving;
  write_model(folder / kExportFolder, description, kept);
}

class BaseExporter {
 public:
  /// With no `layout`, each base keeps its own.
  BaseExporter(const SpeechLlm& llm, const ExportOptions& options, const fs::path& folder,
               const StoredFormat* layout)
      : llm_(llm),
        folder_(folder),
        options_(options),
        layout_(layout),
        description_(describe_export(llm)) {}

  void run(const LoaderWriter& write_loader) {
    const Family& family = llm_.family();
    for (const Base& base : family.bases) {
      const StoredFormat& layout = layout_ != nullptr ? *layout_ : base.layout;
      if (!layout.mismatch.empty()) throw InputError("{}", layout.mismatch);
    }
    note_if_quantised(llm_);
    if (options_.round && !options_.merge && layout_ == nullptr &&
        std::ranges::none_of(family.bases, [&](const Base& base) {
          return goes_whole(base, Part(llm_, base.scope));
        }))
      throw InputError("--round is for whole weights, and this export has adapters; add --merge");
    WrittenBases written{
        .folder = folder_, .unbased = unbased_weights(llm_), .decode = options_.decode};
    for (const Base& base : family.bases) written.locations[base.scope] = write_base(base);
    kept_.insert(written.unbased.begin(), written.unbased.end());
    if (write_loader) write_loader(llm_, written);
    write_description(folder_, description_, options_, kept_);
  }

 private:
  bool goes_whole(const Base& base, const Part& part) const {
    const bool is_all_there_is = base.scope.empty() && part.adapters.empty();
    return options_.merge || layout_ != nullptr || part.has_no_adapter_form() || is_all_there_is ||
           !takes_adapter(base);
  }

  /// Returns where a loader finds it, and any adapter for it.
  Json write_base(const Base& base) {
    const Part part(llm_, base.scope);
    const bool converts = layout_ != nullptr && layout_->library != base.layout.library;
    if (!converts && goes_whole(base, part)) {
      write_whole(base, part, folder_ / base.scope);
      refer_to_own_copy(base, part);
      return {{"model", base.scope}};
    }

    // As a MODEL, the export still refers to the base as it came.
    kept_.insert(part.changed.begin(), part.changed.end());
    Json location{{"model", name_for_loaders(base.files.pinned())}};
    if (const auto commit = base_commit(base.files.pinned())) location["revision"] = *commit;
    if (converts) {
      write_converted(base, part, *layout_);
    } else if (!part.adapters.empty()) {
      write_adapter(base, part, folder_ / base.scope);
      location["adapter"] = base.scope;
    }
    return location;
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
    lora::write_peft(to, adapter, name_for_loaders(base.files.pinned()),
                     [&](const std::string& name) { return naming.stored_name(name); });
    if (const auto commit = base_commit(base.files.pinned()))
      patch_json_file(to / "adapter_config.json", {{"revision", *commit}});
    if (base.scope.empty()) {
      write_side_files(llm_, base, options_.decode, /*is_adapter=*/true, to);
    } else {
      copy_licences(base, to);
    }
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
    write_side_files(llm_, base, options_.decode, /*is_adapter=*/false, to);
    if (own.contains(TokenTables::kHead) && llm_.decoder().tables().was_untied())
      untie_in_config(to / base.text_folder / "config.json");
    const bool has_changed = !part.adapters.empty() || !part.changed.empty();
    if (has_changed && !options_.round) widen_in_config(to / base.text_folder / "config.json");
    write_weight_file(layout, to, stored);
  }

  /// The weights alone, since the base's other files are not that library's.
  void write_converted(const Base& base, const Part& part, const StoredFormat& layout) const {
    copy_licences(base, folder_);
    if (llm_.decoder().tables().was_untied())
      log::warn(
          "this model has an output layer of its own, so set tie_word_embeddings to false in the "
          "language model's config.json where you load {}",
          layout.weight_file);
    Weights own = merged(base, part);
    if (layout.repeats_tied_table) llm_.decoder().add_tied_head(own);
    write_weight_file(layout, folder_, layout.naming.to_stored(own));
  }

  const SpeechLlm& llm_;
  const fs::path& folder_;
  const ExportOptions& options_;
  const StoredFormat* layout_;
  Description description_;  ///< of the export as a MODEL
  Weights kept_;             ///< what that MODEL needs beyond its bases
};

}  // namespace

ExportFormat bases_format(const LoaderWriter& write_loader) {
  return {
      kTransformersFormat.name,
      [write_loader](const SpeechLlm& llm, const ExportOptions& options, const fs::path& folder) {
        BaseExporter(llm, options, folder, /*layout=*/nullptr).run(write_loader);
      },
      usage_of_bases};
}

ExportFormat layout_format(FormatName format, const StoredFormat& layout) {
  return {format.name,
          [layout](const SpeechLlm& llm, const ExportOptions& options, const fs::path& folder) {
            BaseExporter(llm, options, folder, &layout).run(/*write_loader=*/{});
          },
          layout.own_usage};
}

ExportFormat merged_format(FormatName format, const MergedWriter& write,
                           ExportFormat::Usage usage) {
  const auto merge_and_write = [write](const SpeechLlm& llm, const ExportOptions& options,
                                       const fs::path& folder) {
    if (options.round)
      throw InputError(
          "this export does not keep the base's layout or its types; leave out --round");
    note_if_quantised(llm);
    for (const Base& base : llm.family().bases) copy_licences(base, folder);
    Part whole(llm, "");
    lora::merge(whole.adapters, whole.all);
    write(llm, whole.all, options, folder);
  };
  return {format.name, merge_and_write, std::move(usage), /*narrows_weights=*/true};
}

ExportFormat with_model_description(ExportFormat format) {
  format.write = [write = format.write](const SpeechLlm& llm, const ExportOptions& options,
                                        const fs::path& folder) {
    write(llm, options, folder);
    Weights kept = Part(llm, "").changed;
    kept.merge(unbased_weights(llm));
    write_description(folder, describe_export(llm), options, kept);
  };
  format.narrows_weights = false;
  return format;
}

}  // namespace shardvox::asr
