#include "tools/app/open_model.h"

#include "engine/checkpoint/checkpoint.h"

namespace shardvox::app {

asr::SavedModel open_saved_model(const std::string& key, const Location& location,
                                 Settings& settings, comm::Job& job) {
  const fs::path folder = asr::local_copy(key, location, job.activity());
  job.activity().set("opening " + location.text);
  asr::SavedModel saved{asr::Description::read(folder), {}};
  if (fs::exists(folder / checkpoint::kIndexFile)) {
    const std::string damage =
        checkpoint::find_damage(folder, job.rank(), job.size(), [&] { job.activity().tick(); });
    if (!damage.empty())
      throw InputError("{} is damaged: {}. Use another checkpoint", folder.string(), damage);
    job.barrier();
    saved.weights = checkpoint::Checkpoint(folder).read(checkpoint::kWeight);
  } else {
    saved.weights = asr::read_model_weights(folder, saved.description);
  }
  settings.read_defaults(
      {saved.description.settings, (folder / checkpoint::kModelFile).string(), folder});
  return saved;
}

std::unique_ptr<asr::SpeechLlm> build_model(asr::Architecture& architecture, std::uint64_t seed,
                                            int64_t slice_elements, comm::Job& job) {
  for (Location* location : {&architecture.encoder, &architecture.decoder}) {
    if (location->text.empty() || location->is_folder() || location->is_remote()) continue;
    location->text = job.from_leader([&] {
      const asr::Repository files("the model", *location, job.activity());
      files.weights();
      return files.pinned().text;
    });
  }
  job.activity().set("opening the model");
  auto llm = std::make_unique<asr::SpeechLlm>(architecture, seed, slice_elements, job.activity());
  architecture = llm->architecture();
  job.require_same(llm->file_checksums());
  return llm;
}

std::unique_ptr<asr::SpeechLlm> build_model(RunConfig& config, Settings& settings, bool cuda,
                                            comm::Job& job) {
  std::optional<asr::SavedModel> saved;
  if (!config.start.from.text.empty())
    saved = open_saved_model("model.from", config.start.from, settings, job);
  auto llm = build_model(config.architecture, config.seed, config.train.zero.bucket(cuda), job);
  asr::set_starting_point(*llm, saved, config.start, config.lora, job.activity());
  return llm;
}

}  // namespace shardvox::app
