#include "workflows/export/average.h"

#include "engine/base/heartbeat.h"
#include "engine/base/outputs/folder.h"
#include "engine/base/text/plural.h"
#include "engine/checkpoint/ranking.h"
#include "engine/checkpoint/set_aside.h"
#include "lora/average.h"
#include "models/llm_asr/weights/saved_model.h"

namespace shardvox::asr {
namespace {

std::vector<checkpoint::Checkpoint> choose_checkpoints(const AverageRequest& request,
                                                       const fs::path& folder) {
  const std::vector<fs::path> all = checkpoint::list_lasting(folder);
  if (all.empty())
    throw InputError("there are no checkpoints in {}; give a run's output_dir", folder.string());
  if (request.last > 0) {
    if (std::ssize(all) < request.last)
      throw InputError(
          "{} holds only {}; lower --last, or raise checkpoint.keep_last for the next "
          "run",
          folder.string(), count_of(all.size(), "checkpoint"));
    return {all.end() - request.last, all.end()};
  }
  if (request.best == 0)
    throw InputError("say which checkpoints to average, with --best N or --last N");
  const std::string by = request.by.empty() ? checkpoint::Checkpoint(all.back())
                                                  .index()
                                                  .object("settings")
                                                  .get<std::string>("checkpoint.best_by")
                                            : request.by;
  const std::vector<checkpoint::Checkpoint> ranked = rank_by(folder, checkpoint::Metric(by));
  if (std::ssize(ranked) < request.best) {
    throw InputError(
        "{} holds only {} validated for {}; lower --best, change --by, or raise "
        "checkpoint.keep_best for the next run",
        folder.string(), count_of(ranked.size(), "checkpoint"), by);
  }
  return {ranked.begin(), ranked.begin() + request.best};
}

}  // namespace

std::vector<int64_t> write_average(const AverageRequest& request) {
  heartbeat("averaging");
  const std::vector<checkpoint::Checkpoint> chosen =
      choose_checkpoints(request, fs::path(request.run) / "checkpoints");
  std::vector<int64_t> steps;
  for (const checkpoint::Checkpoint& each : chosen) {
    const std::string damage = checkpoint::find_damage(each.folder(), 0, 1);
    if (!damage.empty())
      throw InputError("{} is damaged: {}. Move it away", each.folder().string(), damage);
    steps.push_back(each.step());
  }
  OutputGate gate(request.overwrite);
  const fs::path path = request.folder();
  const bool is_from_an_earlier_release =
      !FolderReceipt::read(path) && !Description::find(path).empty();
  if (is_from_an_earlier_release) checkpoint::move_aside(path);
  OutputFolder average(gate, {"average", path, "average"});
  average.check();
  average.write([&](const fs::path& folder) {
    // The newest knows all the speech that any of them was trained on.
    const auto newest = std::ranges::max_element(chosen, {}, &checkpoint::Checkpoint::step);
    const Description description = Description::read(newest->folder());
    const Weights mean =
        lora::average(description.adapters, checkpoint::weights_to_average(chosen));
    write_model(folder, description, mean);
  });
  return steps;
}

}  // namespace shardvox::asr
