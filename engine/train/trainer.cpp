#include "engine/train/trainer.h"

#include <csignal>
#include "engine/comm/signals.h"
#include "engine/train/preflight.h"
#include "engine/train/reporter.h"
#include "engine/train/run.h"
#include "engine/train/votes.h"

#include "engine/base/heartbeat.h"
#include "engine/base/text/plural.h"

namespace shardvox::train {
namespace {

using Clock = std::chrono::steady_clock;

/// A step that the engine has been given.
struct QueuedStep {
  Step batch;
  Clock::time_point start;
  double loss_scale = 1;
  double lr_factor = 1;  ///< the schedule's
  int64_t bytes_sent = 0;
};

/// The loop. On a GPU the host runs a step ahead of the device, so a step is first queued, and its
/// result is read during the next one unless something needs it sooner.
class Trainer {
 public:
  Trainer(const Config& config, Task& task, comm::Runtime& runtime, Run& run)
      : config_(config),
        task_(task),
        runtime_(runtime),
        run_(run),
        progress_(run.progress()),
        votes_(config, runtime.job),
        meter_(config, run.folder(), runtime.job) {}

  int train() {
    begin();
    if (run_.owes_start_scores()) validate_start();
    if (progress_.owes_validation) validate();
    if (reporter_ && !run_.finished()) reporter_->show_first_step();
    while (!run_.finished() && !votes_.stop_asked()) {
      queue_step();
      do_what_is_due();
    }
    meter_.finish_trace();
    if (!run_.is_saved()) save(/*scores=*/{});
    run_.finish_saving();
    reporter_.reset();
    report_skipped_steps();
    if (run_.conclude(meter_)) return kFinished;
    log::info("stopped after step {} of {}; run the same command again to go on", progress_.step,
              run_.last_step());
    return kSavedButUnfinished;
  }

 private:
  void begin() {
    comm::Job& job = runtime_.job;
    run_.begin();
    if (job.leads())
      reporter_.emplace(config_, job.trace(), progress_, run_.last_step(), task_.terms());
    task_.seek(progress_.position, run_.last_step() - progress_.step);
    comm::signals::stop_on(SIGUSR1);
    comm::signals::stop_on(SIGTERM);
    comm::signals::stop_on_interrupt("\nsaving and stopping; another Ctrl-C ends at once\n");
    job.barrier();
  }

  /// One optimizer step: the data, forward and backward, and the update.
  void queue_step() {
    zero::Engine& engine = run_.engine();
    const int64_t sent_before = engine.bytes_sent();
    const Clock::time_point start = Clock::now();
    QueuedStep step{next_batch(), start};

    // The engine calls this between the first forward and backward pass.
    const auto gradient_of_summed_loss = [&] {
      read_result();  // the step before decides this one's loss scale
      if (scales_loss(config_)) step.loss_scale = progress_.scaler.scale;
      return step.loss_scale / step.batch.divisor();  // one mean over all ranks and rounds
    };
    engine.accumulate(step.batch.rounds, gradient_of_summed_loss);
    stop_if_diverged();

    run_.saver().before_update();
    step.lr_factor = config_.schedule.factor(progress_.scheduled_steps + 1, run_.last_step());
    engine.update({.number = progress_.updates + 1,
                   .rate_factor = step.lr_factor,
                   .unscale = 1 / step.loss_scale,
                   .max_norm = config_.clip_norm},
                  votes_.cast(seconds_since(start), run_.saver()));

    step.bytes_sent = engine.bytes_sent() - sent_before;
    progress_.step += 1;
    progress_.position = step.batch.next;
    unread_ = std::move(step);
  }

  Step next_batch() {
    comm::Job& job = runtime_.job;
    heartbeat(fmt::format("loading the data of step {}", progress_.step + 1));
    const Trace::Span span(job.trace(), Trace::Lane::wait_for_data, "data");
    return task_.next();
  }

  /// Saves and validates, if it is time to.
  void do_what_is_due() {
    const bool validation_due =
        (is_due(progress_, config_.valid_every_steps, config_.valid_every_epochs) ||
         run_.finished()) &&
        !task_.validation_sets().empty();
    const bool save_due =
        is_due(progress_, config_.checkpoint.every_steps, config_.checkpoint.every_epochs);
    // A trace that started during the next step would miss half of it.
    const bool result_is_needed = validation_due || save_due || votes_.save_asked() ||
                                  votes_.interim_save_asked() || votes_.stop_asked() ||
                                  run_.finished() || meter_.trace_is_next();
    const bool reads_late = config_.read_loss_late.value_or(runtime_.device->torch().is_cuda());
    if (reads_late && !result_is_needed) return;
    read_result();
    stop_if_diverged();

    // The save comes first, so that nothing is lost if the validation fails.
    progress_.owes_validation = validation_due;
    if (save_due || votes_.save_asked() || run_.finished()) {
      save(/*scores=*/{});
    } else if (votes_.interim_save_asked() && !votes_.stop_asked()) {
      save(/*scores=*/{}, /*interim=*/true);
    }
    // A scheduler's grace period is for saving, so the next job validates instead.
    if (validation_due && (!votes_.stop_asked() || run_.finished())) validate();
  }

  /// Waits for the step that was queued last, unless it has been read.
  void read_result() {
    if (!unread_) return;
    const zero::Totals totals = run_.engine().totals();
    if (reporter_) reporter_->add(record_of(*unread_, totals));
    votes_.count(totals.votes, run_.saver());
    meter_.add(unread_->batch.work, unread_->bytes_sent);
    const bool can_go_on = count_step(progress_, config_, totals.skipped);
    if (!can_go_on) diverged_ = std::move(unread_);
    unread_.reset();
  }

  StepRecord record_of(const QueuedStep& step, const zero::Totals& totals) const {
    const Position next = step.batch.next;
    const bool ended_epoch = next.batch == 0;
    return {.step = progress_.step,
            .epoch = ended_epoch ? next.epoch : next.epoch + 1,
            .loss = totals.loss / step.batch.divisor(),
            .grad_norm = totals.gradient_norm,
            .lr = config_.optim.lr * step.lr_factor,
            .labels = step.batch.labels,
            .work = step.batch.work,
            .step_seconds = meter_.step_seconds(step.start),
            .skipped = totals.skipped,
            .loss_scale = scales_loss(config_) ? std::optional(step.loss_scale) : std::nullopt,
            .peak_memory_bytes = runtime_.device->peak_memory_bytes()};
  }

  void stop_if_diverged() {
    if (!diverged_) return;
    run_.store().finish();  // the last checkpoint must not be lost with the job
    const Step& batch = diverged_->batch;
    const std::string where =
        run_.engine().find_non_finite(batch.rounds, diverged_->loss_scale / batch.divisor());
    runtime_.job.abort(
        EXIT_FAILURE,
        fmt::format("stopped at step {} after {} in a row. The first such value "
                    "arises {}. Check those and the weights, lower optim.lr, or use a wider "
                    "train.precision",
                    progress_.step, count_of(progress_.skipped_in_a_row, "non-finite step"),
                    where));
  }

  /// Empty if the job was asked to stop meanwhile.
  std::optional<std::vector<checkpoint::Score>> score(decltype(&Task::validate) method) {
    try {
      return (task_.*method)(run_.engine());
    } catch (const Interrupted&) {
      votes_.note_stop();
      return std::nullopt;
    }
  }

  void validate_start() {
    if (!task_.validation_sets().empty()) log::info("validating before the first step");
    const std::optional<std::vector<checkpoint::Score>> scores = score(&Task::validate_start);
    if (!scores) return;
    if (reporter_) reporter_->show_start(*scores);
    run_.set_start_scores(*scores);
  }

  /// Gives the scores to the step's checkpoint, and makes one if they are worth keeping.
  void validate() {
    run_.store().finish();
    const std::optional<std::vector<checkpoint::Score>> scores = score(&Task::validate);
    if (!scores) return;
    progress_.owes_validation = false;
    if (reporter_) reporter_->add(progress_.step, *scores);
    if (!scores->empty()) count_validation(progress_, config_, *scores);
    const bool is_worth_keeping = run_.finished() || run_.store().would_keep(*scores);
    if (run_.is_saved()) {
      if (reporter_) reporter_->sync();
      run_.add_scores(*scores, is_worth_keeping);
    } else if (is_worth_keeping) {
      save(*scores);
    }
  }

  void save(const std::vector<checkpoint::Score>& scores, bool interim = false) {
    if (reporter_) reporter_->sync();
    run_.save(scores, /*is_last=*/run_.finished() || votes_.stop_asked(), interim);
    votes_.note_saved(interim);
  }

  void report_skipped_steps() {
    const int64_t skipped = progress_.step - progress_.updates;
    if (skipped == 0) return;
    if (progress_.updates == 0 && run_.finished())
      runtime_.job.abort(
          EXIT_FAILURE,
          fmt::format("all {} were skipped, since their gradients were not finite, so the model "
                      "has learnt nothing. Give the run more steps, lower "
                      "fp16.initial_scale_power, or use a wider train.precision",
                      count_of(skipped, "step")));
    log::info("{} of {} skipped, since a gradient was not finite", skipped,
              count_of(progress_.step, "step was", "steps were"));
  }

  const Config& config_;
  Task& task_;
  comm::Runtime& runtime_;
  Run& run_;
  Progress& progress_;  ///< the run's

  StopAndSaveVotes votes_;
  Meter meter_;
  std::optional<Reporter> reporter_;  ///< on rank 0
  std::optional<QueuedStep> unread_;
  std::optional<QueuedStep> diverged_;  ///< the non-finite step that ends the run
};

}  // namespace

int train(const Config& config, const Settings& settings, Task& task, comm::Runtime& runtime) {
  config.check();
  check_metric(config, task);
  if (!scales_loss(config) && config.fp16 != optim::LossScaleConfig())
    log::warn("the [fp16] keys have no effect unless train.precision = fp16");
  check_parameters(task.model(), task.terms());
  runtime.job.set_timeout(config.timeout_seconds);

  // These outlive Job::run(), so that a failure ends the job before the engine waits for its ranks.
  Run run(config, settings, task, runtime);
  Trainer trainer(config, task, runtime, run);
  return runtime.job.run([&] {
    run.restore();
    if (!run.already_concluded()) return trainer.train();
    log::info(
        "{} is already finished, so nothing was done. For a new run, choose another output_dir",
        config.output_dir.string());
    run.store().start_mirror(run.id());  // the last job may have ended before its uploads did
    run.store().flush();
    return kFinished;
  });
}

}  // namespace shardvox::train
