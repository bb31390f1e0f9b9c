#include "engine/train/rules.h"

#include <ranges>

#include "engine/base/log.h"
#include "engine/base/text/plural.h"

namespace shardvox::train {

bool scales_loss(const Config& config) {
  return config.zero.precision == zero::Precision::fp16;
}

bool count_step(Progress& progress, const Config& config, bool skipped) {
  if (skipped) {
    progress.skipped_in_a_row += 1;
  } else {
    progress.updates += 1;
    progress.scheduled_steps += 1;
    progress.skipped_in_a_row = 0;
  }
  const bool scale_is_dynamic = scales_loss(config) && config.fp16.fixed == 0;
  if (scale_is_dynamic) return progress.scaler.update(config.fp16, skipped);
  if (skipped) log::warn("step {} was skipped: its loss or gradient is not finite", progress.step);
  return progress.skipped_in_a_row < config.max_skipped_steps;
}

void count_validation(Progress& progress, const Config& config,
                      const std::vector<checkpoint::Score>& scores) {
  const checkpoint::Metric metric(config.checkpoint.best_by);
  const checkpoint::Basis basis = metric.basis(scores);
  // A best of another metric, other data or another method cannot be compared.
  if (!basis.matches({progress.best_basis, progress.best_method})) progress.best = Progress().best;
  progress.best_basis = basis.measure;
  progress.best_method = basis.method;
  const std::optional<double> badness = metric.badness(scores);
  if (badness && *badness < progress.best) {
    progress.best = *badness;
    progress.validations_since_best = 0;
  } else {
    progress.validations_since_best += 1;
  }
  if (stopped_early(progress, config))
    log::info("stopping early: {} did not improve {}", count_of(config.patience, "validation"),
              config.checkpoint.best_by);
}

bool stopped_early(const Progress& progress, const Config& config) {
  return config.patience > 0 && progress.validations_since_best >= config.patience;
}

bool is_due(const Progress& progress, int64_t every_steps, int64_t every_epochs) {
  const bool epoch_ended = progress.position.batch == 0;
  return (every_steps > 0 && progress.step % every_steps == 0) ||
         (every_epochs > 0 && epoch_ended && progress.position.epoch % every_epochs == 0);
}

int64_t last_step(const Progress& progress, const Config& config, const Task& task) {
  if (config.max_steps && !config.epochs) return *config.max_steps;
  const int64_t end_of_epochs =
      progress.step + task.steps_left(progress.position, config.epochs.value_or(1));
  return std::min(end_of_epochs, config.max_steps.value_or(end_of_epochs));
}

bool is_past_its_end(const Progress& progress, const Config& config) {
  if (config.max_steps && progress.step > *config.max_steps) return true;
  if (config.max_steps && !config.epochs) return false;
  const int64_t epochs_begun = progress.position.epoch + (progress.position.batch > 0 ? 1 : 0);
  return epochs_begun > config.epochs.value_or(1);
}

std::vector<checkpoint::Score> still_comparable(std::vector<checkpoint::Score> scores,
                                                const Task& task) {
  const std::vector<checkpoint::Score> sets = task.validation_sets();
  std::erase_if(scores, [&](const checkpoint::Score& score) {
    const auto now = std::ranges::find(sets, score.set, &checkpoint::Score::set);
    if (now == sets.end() || now->data != score.data || now->method != score.method) return true;
    return !std::ranges::includes(score.values | std::views::keys, now->values | std::views::keys);
  });
  return scores;
}

}  // namespace shardvox::train
