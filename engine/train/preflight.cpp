#include "engine/train/preflight.h"

#include "engine/base/log.h"

namespace shardvox::train {

void check_parameters(const nn::Model& model, const Terms& terms) {
  struct Row {
    std::string name;
    int64_t trainable = 0;
    int64_t frozen = 0;

    void add(const nn::Parameter& parameter) {
      int64_t& column = parameter.trainable ? trainable : frozen;
      column += parameter.count();
    }
  };
  std::vector<Row> rows;
  Row total{"total"};
  for (const nn::Parameter& parameter : model.parameters()) {
    const std::string name =
        parameter.name.substr(0, parameter.name.find('.')) + (parameter.adapter ? " adapters" : "");
    auto row = std::ranges::find(rows, name, &Row::name);
    if (row == rows.end()) row = rows.insert(row, {name});
    row->add(parameter);
    total.add(parameter);
  }
  if (total.trainable == 0) throw InputError("nothing is trainable; {}", terms.to_train_something);
  rows.push_back(total);
  log::info("{:<18}{:>14}{:>14}", "parameters", "trainable", "frozen");
  for (const Row& row : rows) log::info("{:<18}{:>14}{:>14}", row.name, row.trainable, row.frozen);
}

void check_metric(const Config& config, const Task& task) {
  const std::vector<checkpoint::Score> sets = task.validation_sets();
  if (sets.empty()) {
    if (config.checkpoint.needs_the_best() || config.patience > 0 || config.valid_every_steps > 0 ||
        config.checkpoint.best_by != checkpoint::Config().best_by) {
      throw InputError(
          "checkpoint.final, checkpoint.best_by, valid.patience and valid.every_steps need "
          "validation; {}",
          task.terms().to_validate);
    }
    return;
  }
  if (checkpoint::Metric(config.checkpoint.best_by).badness(sets)) return;
  std::vector<std::string> measured;
  for (const checkpoint::Score& score : sets) {
    for (const auto& [name, value] : score.values) measured.push_back(score.set + "/" + name);
  }
  const std::string advice = task.terms().to_measure_more;
  throw InputError("checkpoint.best_by = {} is not measured; choose from {}{}{}",
                   config.checkpoint.best_by, list_some(measured), advice.empty() ? "" : ". ",
                   advice);
}

void check_warmup(const Config& config, const Task& task, int64_t last_step) {
  const int64_t warmup = config.schedule.warmup_length(last_step);
  if (last_step == 0 || last_step >= warmup || config.longest_max_steps >= warmup) return;
  if (task.steps_left({}, config.epochs.value_or(1)) >= warmup) return;
  throw InputError(
      "the run would end at step {}, within its warm-up of {} steps, and never reach optim.lr. "
      "Train for more epochs, or set schedule.warmup_steps=0 and a schedule.warmup_share such as "
      "0.1",
      last_step, warmup);
}

}  // namespace shardvox::train
