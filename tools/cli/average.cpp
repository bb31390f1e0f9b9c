#include "lora/average.h"
#include "engine/base/outputs/folder.h"
#include "engine/checkpoint/ranking.h"
#include "engine/checkpoint/set_aside.h"
#include "models/llm_asr/weights/saved_model.h"
#include "tools/cli/commands.h"
#include "workflows/setup/output_files.h"

#include "engine/base/heartbeat.h"
#include "engine/base/text/plural.h"

namespace shardvox::cli {
namespace {

std::vector<checkpoint::Checkpoint> choose(const Arguments& arguments, const fs::path& folder) {
  const std::vector<fs::path> all = checkpoint::list_lasting(folder);
  if (all.empty())
    throw InputError("there are no checkpoints in {}; give a run's output_dir", folder.string());
  if (arguments.last > 0) {
    if (std::ssize(all) < arguments.last)
      throw InputError(
          "{} holds only {}; lower --last, or raise checkpoint.keep_last for the next "
          "run",
          folder.string(), count_of(all.size(), "checkpoint"));
    return {all.end() - arguments.last, all.end()};
  }
  if (arguments.best == 0)
    throw InputError("say which checkpoints to average, with --best N or --last N");
  const std::string by = arguments.by.empty() ? checkpoint::Checkpoint(all.back())
                                                    .index()
                                                    .object("settings")
                                                    .get<std::string>("checkpoint.best_by")
                                              : arguments.by;
  const std::vector<checkpoint::Checkpoint> ranked = rank_by(folder, checkpoint::Metric(by));
  if (std::ssize(ranked) < arguments.best) {
    throw InputError(
        "{} holds only {} validated for {}; lower --best, change --by, or raise "
        "checkpoint.keep_best for the next run",
        folder.string(), count_of(ranked.size(), "checkpoint"), by);
  }
  return {ranked.begin(), ranked.begin() + arguments.best};
}

}  // namespace

int average(const Arguments& arguments, comm::Job& job) {
  if (!job.leads()) return 0;
  heartbeat("averaging");
  const fs::path run = arguments.subject;
  const std::vector<checkpoint::Checkpoint> chosen = choose(arguments, run / "checkpoints");
  std::vector<int64_t> steps;
  for (const checkpoint::Checkpoint& each : chosen) {
    const std::string damage = checkpoint::find_damage(each.folder(), 0, 1);
    if (!damage.empty())
      throw InputError("{} is damaged: {}. Move it away", each.folder().string(), damage);
    steps.push_back(each.step());
  }
  OutputGate gate(arguments.overwrite);
  const fs::path place = run / "average";
  const bool is_from_an_earlier_release =
      !FolderReceipt::read(place) && !asr::Description::find(place).empty();
  if (is_from_an_earlier_release) checkpoint::move_aside(place);
  OutputFolder average(gate, {"average", place, "average"});
  average.check();
  average.write([&](const fs::path& folder) {
    // The newest knows all the speech that any of them was trained on.
    const auto newest = std::ranges::max_element(chosen, {}, &checkpoint::Checkpoint::step);
    const asr::Description description = asr::Description::read(newest->folder());
    const Weights mean =
        lora::average(description.adapters, checkpoint::weights_to_average(chosen));
    asr::write_model(folder, description, mean);
  });
  fmt::print("{} is the mean of steps {}\n", (run / "average").string(), fmt::join(steps, ", "));
  return 0;
}

}  // namespace shardvox::cli
