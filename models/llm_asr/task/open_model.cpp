#include "models/llm_asr/task/open_model.h"

#include "engine/checkpoint/checkpoint.h"

namespace shardvox::asr {

std::optional<SavedModel> open_saved_model(const std::string& key, const Location& location,
                                                Settings& settings, comm::Job& job) {
  const fs::path given = hub::local_copy(key, location, job.activity());
  job.activity().set("opening " + location.text);
  const fs::path described = Description::find(given);
  const bool on_hub = !location.is_folder() && !location.is_remote();
  if (on_hub || (described.empty() &&
                 (fs::exists(given / "config.json") || fs::exists(given / "config.yaml")))) {
    settings.read_defaults({{{"model.pretrained", location.text}}, key, {}});
    return std::nullopt;
  }
  const fs::path folder = described.empty() ? given : described;
  SavedModel saved{Description::read(folder), {}};
  if (fs::exists(folder / checkpoint::kIndexFile)) {
    const std::string damage =
        checkpoint::find_damage(folder, job.rank(), job.size(), [&] { job.activity().tick(); });
    if (!damage.empty())
      throw InputError("{} is damaged: {}. Use another checkpoint", folder.string(), damage);
    job.barrier();
    saved.weights = checkpoint::Checkpoint(folder).read(checkpoint::kWeight);
  } else {
    saved.weights = read_model_weights(folder, saved.description);
  }
  settings.read_defaults(
      {saved.description.settings, (folder / checkpoint::kModelFile).string(), folder});
  return saved;
}

std::unique_ptr<SpeechLlm> build_model(Architecture& architecture, std::uint64_t seed,
                                            int64_t slice_elements, comm::Job& job) {
  for (Location* location :
       {&architecture.pretrained, &architecture.encoder, &architecture.decoder}) {
    if (location->text.empty() || location->is_folder() || location->is_remote()) continue;
    location->text = job.from_leader([&] {
      const hub::Repository files("the model", *location, architecture.shapes_only, job.activity());
      if (files.weights().empty()) files.weights("model.pt");
      return files.pinned().text;
    });
  }
  job.activity().set("opening the model");
  auto llm = std::make_unique<SpeechLlm>(architecture, seed, slice_elements, job.activity());
  architecture = llm->architecture();
  job.require_same(llm->file_checksums());
  return llm;
}

void check_precision(const SpeechLlm& llm, const zero::Config& config) {
  if (llm.family().overflows_fp16 && config.precision == zero::Precision::fp16)
    throw InputError("this model's activations overflow fp16; set train.precision to bf16 or fp32");
}

std::unique_ptr<SpeechLlm> build_model(RunConfig& config, Settings& settings, bool cuda,
                                            comm::Job& job) {
  std::optional<SavedModel> saved;
  if (!config.start.from.text.empty())
    saved = open_saved_model("model.from", config.start.from, settings, job);
  auto llm = build_model(config.architecture, config.seed, config.train.zero.bucket(cuda), job);
  check_precision(*llm, config.train.zero);
  set_starting_point(*llm, saved, config.start, config.lora, job.activity());
  return llm;
}

}  // namespace shardvox::asr
