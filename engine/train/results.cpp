#include "engine/train/results.h"

#include "engine/base/log.h"

namespace shardvox::train {

std::vector<int64_t> write_final(const Config& config, const Task& task,
                                 const fs::path& checkpoints, const fs::path& scratch,
                                 const std::function<void()>& tick) {
  using Final = checkpoint::Config::Final;
  std::vector<checkpoint::Checkpoint> chosen;
  if (config.checkpoint.final != Final::last) {
    const int64_t wanted = config.checkpoint.final == Final::best ? 1 : config.checkpoint.keep_best;
    for (checkpoint::Checkpoint& each :
         rank_by(checkpoints, checkpoint::Metric(config.checkpoint.best_by))) {
      if (std::ssize(chosen) == wanted) break;
      const std::string damage = checkpoint::find_damage(each.folder(), 0, 1, tick);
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

  fs::create_directories(scratch / "final");
  task.write_model(scratch / "final", task.average(checkpoint::weights_to_average(chosen)));
  publish_folder(scratch / "final", config.output_dir / "final");
  std::vector<int64_t> steps;
  std::ranges::transform(chosen, std::back_inserter(steps), &checkpoint::Checkpoint::step);
  return steps;
}

Json largest_rank(zero::Engine& engine, comm::Runtime& runtime, int64_t bytes_sent_per_step) {
  const int64_t peak = runtime.job.most(runtime.device->peak_memory_bytes());
  Json figures = engine.footprint().to_json();  // shards are equal
  figures.update({{"peak_memory_bytes", peak},
                  {"bytes_sent_per_step", bytes_sent_per_step},
                  {"ranks", runtime.job.size()},
                  {"device", runtime.device->name()}});
  return figures;
}

void write_trace(const fs::path& path, comm::Job& job) {
  const std::vector<std::string> parts = job.to_leader(job.trace().finish_recording(job.rank()));
  if (!job.leads()) return;
  try {
    fs::create_directories(path.parent_path());
    write_atomically(path, fmt::format("{{\"traceEvents\":[{}]}}\n", fmt::join(parts, ",")));
    log::info("wrote the trace {}", path.string());
  } catch (const std::system_error& error) {
    log::warn("train.trace: {}", error.what());  // not worth a run
  }
}

}  // namespace shardvox::train
