#include "models/llm_asr/export/export.h"

#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "lora/merge.h"
#include "lora/peft.h"
#include "hub/torch_file.h"
#include "models/llm_asr/saved_model.h"

namespace shardvox::asr {
namespace {

constexpr std::string_view kLoader =
#include <load_py.inc>
    ;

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
};

class Exporter {
 public:
  Exporter(const SpeechLlm& llm, const fs::path& folder, const ExportOptions& options,
           const std::function<void()>& tick)
      : llm_(llm),
        folder_(folder),
        options_(options),
        tick_(tick),
        description_(Description::of(llm)) {}

  void run() {
    const Family& family = llm_.family();
    if (options_.funasr && !family.funasr_naming)
      throw InputError("--funasr is for Fun-ASR-Nano, and this is another model");
    if (options_.merge && llm_.architecture().quantize.value_or("none") != "none") {
      log::warn(
          "the adapters were trained on quantised weights and are merged into the originals, so "
          "score the export again");
      description_.settings.erase("model.quantize");
    }
    if (family.bases.size() == 1) {
      write_base(family.bases.front(), "");
    } else {
      write_composed();
    }
    write_model(folder_ / kExportFolder, description_, kept_, tick_);
  }

 private:
  /// Returns where the loader finds it, and any adapter for it.
  Json write_base(const Base& base, const std::string& scope) {
    const Part part(llm_, scope);
    const std::string name = base_name(base.files.pinned());
    const bool to_funasr = options_.funasr && base.weight_file != "model.pt";
    if (to_funasr) write_funasr(base, part);
    if (!to_funasr &&
        (options_.merge || options_.funasr || (part.adapters.empty() && !part.changed.empty()))) {
      write_whole(base, part, folder_ / scope);
      description_.settings[base.key] = "../" + scope;
      description_.bases.erase(base.key);
      std::erase_if(description_.adapters,
                    [&](const auto& entry) { return part.adapters.contains(entry.first); });
      return {{"model", scope}};
    }
    kept_.insert(part.changed.begin(), part.changed.end());
    if (to_funasr || part.adapters.empty()) return {{"model", name}};
    write_adapter(base, part, folder_ / scope);
    return {{"model", name}, {"adapter", scope}};
  }

  void write_adapter(const Base& base, const Part& part, const fs::path& to) const {
    lora::PeftAdapter adapter{part.adapters, part.changed};
    for (const auto& [name, weight] : part.changed) {
      const std::string bias = name.substr(0, name.rfind('.')) + ".bias";
      if (part.all.contains(bias))
        adapter.weights[bias] = part.all.at(bias);  // PEFT saves a module whole
    }
    llm_.decoder().add_tied_head(adapter.weights);
    const Naming naming = llm_.family().peft_naming.value_or(base.naming);
    if (base.weight_file == "model.pt")
      log::info(
          "PEFT cannot load FunASR's layout, so the adapter has the names of the -hf one. For "
          "FunASR, add --merge");
    lora::write_peft(
        to, adapter, base_name(base.files.pinned()),
        [&](const std::string& name) { return naming.stored_name(name); }, tick_);
  }

  Weights merged(const Base& base, const Part& part) const {
    Weights weights = part.all;
    lora::merge(part.adapters, weights);
    if (options_.round) {
      for (const auto& [name, weight] : base.naming.to_own(base.stored)) {
        if (weights.contains(name)) weights.at(name).type = weight.type;
      }
    }
    return weights;
  }

  void write_whole(const Base& base, const Part& part, const fs::path& to) const {
    Weights own = merged(base, part);
    if (base.weight_file == "model.pt" ||
        base.stored.contains(base.naming.stored_name("decoder.lm_head.weight")))
      llm_.decoder().add_tied_head(own);
    Weights stored = base.naming.to_stored(own);
    stored.insert(base.stored.begin(), base.stored.end());  // what Shardvox does not use
    for (const auto& [name, file] : base.side_files()) {
      fs::create_directories((to / name).parent_path());
      File(to / name, File::Mode::create).write(read_file(file));
    }
    if (base.weight_file == "model.pt")
      return hub::write_torch_file(to / base.weight_file, stored, tick_);
    write_safetensors(to / base.weight_file, stored, tick_);
  }

  void write_funasr(const Base& base, const Part& part) const {
    if (!llm_.family().funasr_front_end)
      log::warn(
          "this model ran on transformers' features and frame rate, and FunASR's differ. To train "
          "for FunASR, set model.front_end=funasr");
    Weights own = merged(base, part);
    llm_.decoder().add_tied_head(own);
    hub::write_torch_file(folder_ / "model.pt", llm_.family().funasr_naming->to_stored(own), tick_);
  }

  void write_composed() {
    const Architecture& architecture = llm_.architecture();
    const Turn turn = llm_.prompt().for_decoding({});
    const Json recipe{
        {"encoder", write_base(llm_.family().bases.front(), "encoder")},
        {"decoder", write_base(llm_.family().bases.back(), "decoder")},
        {"encoder_prefix", llm_.family().bases.front().naming.stored_name("encoder.")},
        {"encoder_window", description_.settings.at("model.encoder_window")},
        {"stack", architecture.stack},
        {"partial", architecture.partial_stack.value_or("pad")},
        {"states", architecture.projected_states.value_or("audio")},
        {"prompt", architecture.prompt},
        {"ids_before_audio", turn.before},
        {"ids_after_audio", turn.after},
        {"stop_token", architecture.stop_token}};
    const Weights projector = Part(llm_, "projector").all;
    kept_.insert(projector.begin(), projector.end());
    write_safetensors(folder_ / "projector.safetensors", projector, tick_);
    write_atomically(folder_ / "speech_llm.json", dump_json(recipe, 2) + "\n");
    write_atomically(folder_ / "load.py", kLoader);
  }

  const SpeechLlm& llm_;
  const fs::path& folder_;
  const ExportOptions& options_;
  const std::function<void()>& tick_;
  Description description_;  ///< of the export as a MODEL
  Weights kept_;             ///< what that needs beyond its bases
};

}  // namespace

void export_model(const SpeechLlm& llm, const fs::path& folder, const ExportOptions& options,
                  const std::function<void()>& tick) {
  Exporter(llm, folder, options, tick).run();
}

}  // namespace shardvox::asr
