#include "engine/train/results.h"

#include "engine/base/log.h"

namespace shardvox::train {

std::vector<int64_t> write_final(const Config& config, const Task& task,
                                 const fs::path& checkpoints, RunFolder& folder) {
  using Final = checkpoint::Config::Final;
  std::vector<checkpoint::Checkpoint> chosen;
  if (config.checkpoint.final != Final::last) {
    const int64_t wanted = config.checkpoint.final == Final::best ? 1 : config.checkpoint.keep_best;
    for (checkpoint::Checkpoint& each :
         rank_by(checkpoints, checkpoint::Metric(config.checkpoint.best_by))) {
      if (std::ssize(chosen) == wanted) break;
      const std::string damage = checkpoint::find_damage(each.folder(), 0, 1);
      if (damage.empty()) {
        chosen.push_back(std::move(each));
      } else {
        log::warn("{} is damaged and left out: {}", each.folder().string(), damage);
      }
    }
    if (std::ssize(chosen) < wanted)
      log::warn("final/ should come from {} validated checkpoints, and there are {}", wanted,
                chosen.size());
  }
  if (chosen.empty()) chosen.emplace_back(checkpoint::list(checkpoints).back());

  const Weights weights = task.average(checkpoint::weights_to_average(chosen));
  folder.write_final([&](const fs::path& staged) { task.write_model(staged, weights); });
  std::vector<int64_t> steps;
  std::ranges::transform(chosen, std::back_inserter(steps), &checkpoint::Checkpoint::step);
  return steps;
}

Json largest_rank(zero::Engine& engine, comm::Runtime& runtime, int64_t bytes_sent_per_step) {
  const int64_t peak = runtime.job.max(runtime.device->peak_memory_bytes());
  Json figures = engine.footprint().to_json();  // shards are equal
  figures.update({{"peak_memory_bytes", peak},
                  {"bytes_sent_per_step", bytes_sent_per_step},
                  {"ranks", runtime.job.size()},
                  {"device", runtime.device->name()}});
  return figures;
}

void write_trace(RunFolder& folder, comm::Job& job) {
  const std::vector<std::string> parts = job.to_leader(job.trace().finish_recording(job.rank()));
  if (!job.leads()) return;
  try {
    folder.write_trace(fmt::format("{{\"traceEvents\":[{}]}}\n", fmt::join(parts, ",")));
    log::info("wrote the trace");
  } catch (const std::runtime_error& error) {
    log::warn("train.trace: {}", error.what());  // not worth a run
  }
}

}  // namespace shardvox::train
