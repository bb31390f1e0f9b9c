#include "engine/train/results.h"

#include "engine/base/log.h"

namespace shardvox::train {

void show_parameters(const nn::Model& model) {
  struct Row {
    std::string name;
    int64_t trainable = 0;
    int64_t frozen = 0;
  };
  std::vector<Row> rows;
  Row total{"total"};
  for (const nn::Parameter& parameter : model.parameters()) {
    const std::string name =
        parameter.name.substr(0, parameter.name.find('.')) + (parameter.adapter ? " adapters" : "");
    auto row = std::ranges::find(rows, name, &Row::name);
    if (row == rows.end()) row = rows.insert(row, {name});
    for (Row* sum : {&*row, &total})
      (parameter.trainable ? sum->trainable : sum->frozen) += parameter.count();
  }
  if (total.trainable == 0)
    throw InputError("nothing is trainable; shorten model.freeze, or add a [lora] table");
  rows.push_back(total);
  log::info("{:<18}{:>14}{:>14}", "parameters", "trainable", "frozen");
  for (const Row& row : rows) log::info("{:<18}{:>14}{:>14}", row.name, row.trainable, row.frozen);
}

void check_metric(const Config& config, const Task& task) {
  const std::vector<checkpoint::Score> sets = task.validation_sets();
  if (sets.empty()) {
    if (config.checkpoint.final != checkpoint::Config::Final::last || config.patience > 0 ||
        config.valid_every_steps > 0 || config.checkpoint.best_by != checkpoint::Config().best_by) {
      throw InputError(
          "checkpoint.final, checkpoint.best_by, valid.patience and valid.every_steps need "
          "validation; set data.valid");
    }
    return;
  }
  if (checkpoint::Metric(config.checkpoint.best_by).badness(sets)) return;
  std::vector<std::string> measured;
  for (const checkpoint::Score& score : sets) {
    for (const auto& [name, value] : score.values) measured.push_back(score.set + "/" + name);
  }
  throw InputError(
      "checkpoint.best_by = {} is not measured; choose from {}. For wer and cer, set "
      "valid.decode=true",
      config.checkpoint.best_by, list_some(measured));
}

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
  task.write_model(scratch / "final", checkpoint::average(chosen));
  publish_folder(scratch / "final", config.output_dir / "final");
  std::vector<int64_t> steps;
  std::ranges::transform(chosen, std::back_inserter(steps), &checkpoint::Checkpoint::step);
  return steps;
}

Json largest_rank(zero::Engine& engine, comm::Runtime& runtime, int64_t bytes_sent_per_step) {
  int64_t peak = 0;
  for (const std::string& text :
       runtime.job.all_gather(std::to_string(runtime.device->peak_memory_bytes())))
    peak = std::max<int64_t>(peak, std::stoll(text));
  const zero::StateBytes state = engine.footprint().device;  // shards are equal
  return {{"peak_memory_bytes", peak},
          {"state_bytes",
           {{"parameters", state.parameters},
            {"gradients", state.gradients},
            {"optimizer", state.optimizer}}},
          {"offloaded_bytes",
           {{"host", engine.footprint().host.total()}, {"disk", engine.footprint().disk.total()}}},
          {"bytes_sent_per_step", bytes_sent_per_step},
          {"ranks", runtime.job.size()},
          {"device", runtime.device->name()}};
}

void write_trace(const fs::path& path, comm::Job& job) {
  const std::vector<std::string> parts = job.all_gather(job.trace().finish_recording(job.rank()));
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
