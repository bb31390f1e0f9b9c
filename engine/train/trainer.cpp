#include "engine/train/trainer.h"

#include <csignal>

#include "engine/checkpoint/store.h"
#include "engine/comm/signals.h"
#include "engine/train/preflight.h"
#include "engine/train/progress.h"
#include "engine/train/reporter.h"
#include "engine/train/results.h"
#include "engine/train/run_folder.h"
#include "engine/train/saver.h"

namespace shardvox::train {
namespace {

using Clock = std::chrono::steady_clock;

/// Ranks have their own clocks and signals, so they vote, and any one vote carries. kWritten alone
/// needs them all.
enum Vote : std::uint8_t { kStop, kSave, kWritten };

bool due(int64_t every, int64_t count) {
  return every > 0 && count % every == 0;
}

class Trainer {
 public:
  Trainer(const Config& config, const Settings& settings, Task& task, comm::Runtime& runtime)
      : config_(config),
        settings_(settings),
        task_(task),
        runtime_(runtime),
        job_(runtime.job),
        folder_(config.output_dir, job_),
        store_(config.checkpoint, config.output_dir, folder_.scratch(), job_) {}

  int run() {
    restore();
    if (already_finished()) {
      store_.start_mirror();  // the last job may have ended before its uploads did
      store_.flush();
      return kFinished;
    }
    prepare();
    if (std::exchange(progress_.owes_validation, false)) {
      validate();
      save();
    }
    while (!finished() && !stop_asked_) step();
    if (tracing_) write_trace(config_.trace, job_);
    if (saved_step_ != progress_.step) save();
    store_.finish();
    return conclude();
  }

 private:
  /// A step that has been queued, and whose result has not been read.
  struct Unread {
    Step batch;
    double loss_scale;
    double rate;
    Clock::time_point start;
  };

  /// One optimizer step and whatever is due after it.
  void step() {
    const auto start = Clock::now();
    const int64_t sent_before = engine_->bytes_sent();
    Step batch = next_batch();

    // The loss is one mean over the labels of all ranks and rounds.
    double scale = 1;
    engine_->accumulate(batch.rounds, [&] {
      read_result();  // the step before decides this one's scale
      if (scales_loss()) scale = progress_.scaler.scale;
      return scale / batch.divisor();
    });
    stop_if_broken();
    saver_->before_update();
    const double rate = config_.schedule.factor(progress_.step + 1, total_steps_);
    engine_->update({progress_.updates + 1, rate, 1 / scale, config_.clip_norm},
                    votes(seconds_since(start)));
    bytes_sent_per_step_ = std::max(bytes_sent_per_step_, engine_->bytes_sent() - sent_before);
    progress_.step += 1;
    progress_.position = batch.next;
    unread_ = {std::move(batch), scale, rate, start};
    after_step();
  }

  void after_step() {
    const auto now_due = [&](int64_t steps, int64_t epochs) {
      return due(steps, progress_.step) ||
             (progress_.position.batch == 0 && due(epochs, progress_.position.epoch));
    };
    const bool validates =
        validates_ &&
        (now_due(config_.valid_every_steps, config_.valid_every_epochs) || finished());
    const bool saves = now_due(config_.checkpoint.every_steps, config_.checkpoint.every_epochs);
    scores_.clear();
    // A trace starts once the first step has been read, and must not miss half of the second.
    const bool starts_trace = steps_here_ == 0 && !config_.trace.empty();
    if (reads_late_ && !starts_trace && !validates && !saves && !stop_asked_ && !save_asked_ &&
        !finished())
      return;
    read_result();
    stop_if_broken();
    // A scheduler's grace period is for saving.
    progress_.owes_validation = validates && stop_asked_ && !finished();
    if (validates && !progress_.owes_validation) validate();
    if (std::exchange(save_asked_, false) || saves || store_.would_keep(scores_)) save();
  }

  void read_result() {
    if (!unread_) return;
    const zero::Totals totals = engine_->totals();
    Unread step = *std::exchange(unread_, std::nullopt);
    const Position next = step.batch.next;
    if (reporter_) {
      reporter_->add({.step = progress_.step,
                      .epoch = next.epoch + (next.batch == 0 ? 0 : 1),
                      .loss = totals.loss / step.batch.divisor(),
                      .grad_norm = totals.gradient_norm,
                      .lr = config_.optim.lr * step.rate,
                      .labels = step.batch.labels,
                      .audio_seconds = step.batch.audio_seconds,
                      .step_seconds = seconds_since(std::max(step.start, read_at_)),
                      .skipped = totals.skipped,
                      .loss_scale = scales_loss() ? std::optional(step.loss_scale) : std::nullopt,
                      .peak_memory_bytes = runtime_.device->peak_memory_bytes()});
    }
    read_at_ = Clock::now();
    stop_asked_ = stop_asked_ || totals.votes[kStop] > 0;
    save_asked_ = save_asked_ || totals.votes[kSave] > 0;
    if (totals.votes[kWritten] == job_.size()) saver_->note_all_written();
    measure(step.batch.audio_seconds);
    if (!count_skips(totals.skipped)) broken_ = std::move(step);
  }

  Step next_batch() {
    job_.activity().set(fmt::format("loading the data of step {}", progress_.step + 1));
    const Trace::Span span(job_.trace(), Trace::Lane::wait_for_data, "data");
    return task_.next();
  }

  bool scales_loss() const { return config_.zero.precision == zero::Precision::fp16; }
  bool stopped_early() const {
    return config_.patience > 0 && progress_.validations_since_best >= config_.patience;
  }
  bool finished() const { return progress_.step >= total_steps_ || stopped_early(); }

  std::vector<double> votes(double step_seconds) {
    // The next chance to stop is the next step's vote, after any validation or save in between.
    if (voted_at_ != Clock::time_point())
      longest_gap_ = std::max(longest_gap_, seconds_since(voted_at_));
    voted_at_ = Clock::now();
    const double ends_at = job_.seconds() + longest_gap_ + step_seconds + saver_->seconds_hidden();
    const bool out_of_time = config_.max_hours > 0 && ends_at > config_.max_hours * 3600;
    const double minutes = config_.checkpoint.every_minutes;
    return {comm::signals::stop_request() != 0 || out_of_time ? 1.0 : 0.0,
            minutes > 0 && seconds_since(saved_at_) > minutes * 60 ? 1.0 : 0.0,
            saver_->part_is_written() ? 1.0 : 0.0};
  }

  /// Returns whether the run can go on.
  bool count_skips(bool skipped) {
    progress_.updates += skipped ? 0 : 1;
    progress_.skipped_in_a_row = skipped ? progress_.skipped_in_a_row + 1 : 0;
    const bool dynamic = scales_loss() && config_.fp16.fixed == 0;
    if (skipped && !dynamic)
      log::warn("step {} was skipped: its loss or gradient is not finite", progress_.step);
    return dynamic ? progress_.scaler.update(config_.fp16, skipped)
                   : progress_.skipped_in_a_row < config_.max_skipped_steps;
  }

  void stop_if_broken() {
    if (!broken_) return;
    store_.finish();  // the last checkpoint must not be lost with the job
    const std::string place = engine_->find_non_finite(
        broken_->batch.rounds, broken_->loss_scale / broken_->batch.divisor());
    job_.abort(1, fmt::format("stopped at step {} after {} non-finite steps in a row. The first "
                              "such value arises {}. Check those "
                              "and the weights, lower optim.lr, or use a wider train.precision",
                              progress_.step, progress_.skipped_in_a_row, place));
  }

  /// The first step is warm-up, for the speed and for the trace.
  void measure(double audio_seconds) {
    if (steps_here_++ == 0) {
      warmed_up_ = Clock::now();
      tracing_ = !config_.trace.empty();
      if (tracing_) job_.trace().start_recording();
      return;
    }
    audio_seconds_ += audio_seconds;
    speed_ = audio_seconds_ / seconds_since(warmed_up_);
    if (steps_here_ > config_.trace_steps && std::exchange(tracing_, false))
      write_trace(config_.trace, job_);
  }

  void validate() {
    store_.finish();  // these scores will be ranked against the last checkpoint's
    scores_ = task_.validate(*engine_);
    if (scores_.empty()) return;
    if (reporter_) reporter_->add(progress_.step, scores_);
    const checkpoint::Metric metric(config_.checkpoint.best_by);
    if (std::exchange(progress_.best_basis, metric.basis(scores_)) != metric.basis(scores_))
      progress_.best = Progress().best;
    const double badness = metric.badness(scores_).value_or(progress_.best);
    progress_.validations_since_best =
        badness < progress_.best ? 0 : progress_.validations_since_best + 1;
    progress_.best = std::min(progress_.best, badness);
    if (stopped_early())
      log::info("stopping early: {} validations did not improve {}", config_.patience,
                config_.checkpoint.best_by);
  }

  void save() {
    if (reporter_) reporter_->sync();
    saver_->begin({{"step", progress_.step},
                   {"progress", progress_},
                   {"scores", scores_},
                   {"identity", identity_},
                   {"settings", settings_.to_json()},
                   {"shapes", stored_shapes(task_.model())},
                   {"resumed_from", config_.checkpoint.resume_from}},
                  task_.description(), /*is_last=*/finished() || stop_asked_);
    saved_step_ = progress_.step;
    saved_at_ = Clock::now();
  }

  /// Loads the model and any checkpoint. It removes nothing from the run's folder.
  void restore() {
    const std::optional<checkpoint::Checkpoint> start = store_.find_start();
    if (start) restore_weights(task_.model(), *start);
    zero::Config zero = config_.zero;
    if (zero.offload_dir.empty()) zero.offload_dir = folder_.scratch();
    if (!start) task_.initialise(zero);
    engine_.emplace(task_.model(), zero, config_.optim, runtime_);
    saver_.emplace(store_, *engine_, runtime_, config_);
    identity_ = identify(task_, *engine_, job_);
    progress_.scaler = optim::LossScaler::start(config_.fp16);
    if (start) {
      progress_ = restore_progress(*start, identity_, settings_.to_json(), config_);
      engine_->state().load_moments(start->read(checkpoint::kMean),
                                    start->read(checkpoint::kVariance));
      if (fs::equivalent(start->folder().parent_path(), store_.folder()))
        saved_step_ = progress_.step;
    }
    total_steps_ = config_.max_steps.value_or(std::numeric_limits<int64_t>::max());
    if (config_.epochs || !config_.max_steps) {
      total_steps_ = std::min(
          total_steps_,
          progress_.step + task_.steps_left(progress_.position, config_.epochs.value_or(1)));
    }
  }

  bool already_finished() {
    const bool done = job_.from_leader([this] {
      const fs::path summary = config_.output_dir / "summary.json";
      if (!fs::exists(summary) || !fs::exists(config_.output_dir / "final")) return "no";
      const JsonObject last = JsonObject::read(summary);
      if (!last.get("finished", false)) return "no";
      const auto steps = last.get<int64_t>("steps");
      if (progress_.step > 0 || saved_step_ == 0) {
        return finished() && steps == progress_.step &&
                       last.at("final") == settings_.to_json().at("checkpoint.final")
                   ? "yes"
                   : "no";
      }
      if (steps >= total_steps_ || last.get("stopped_early", false)) return "yes";
      throw InputError(
          "{} holds a finished run but no checkpoint to continue from. Choose another output_dir; "
          "model.from can start from its final/",
          config_.output_dir.string());
    }) == "yes";
    if (done)
      log::info(
          "{} is already finished, so nothing was done. For a new run, choose another output_dir",
          config_.output_dir.string());
    return done;
  }

  void prepare() {
    store_.continue_from(saved_step_);
    store_.start_mirror();
    if (progress_.step > 0) log::info("resuming after step {}", progress_.step);
    if (job_.leads()) {
      fs::remove(config_.output_dir / "summary.json");
      write_atomically(config_.output_dir / "config.toml", settings_.to_toml());
      reporter_.emplace(config_, job_.trace(), progress_, total_steps_);
    }
    task_.seek(progress_.position, total_steps_ - progress_.step);
    comm::signals::stop_on(SIGUSR1);
    comm::signals::stop_on(SIGTERM);
    job_.barrier();
  }

  int conclude() {
    reporter_.reset();
    Json summary{{"finished", finished()},
                 {"steps", progress_.step},
                 {"stopped_early", stopped_early()},
                 {"audio_seconds_per_second", speed_}};
    if (finished() && job_.leads()) {
      job_.activity().set("writing final/");
      summary["final"] = settings_.to_json().at("checkpoint.final");
      summary["final_steps"] = write_final(config_, task_, store_.folder(), folder_.scratch(),
                                           [this] { job_.activity().tick(); });
      log::info("the trained model is in {}", (config_.output_dir / "final").string());
    }
    summary.update(largest_rank(*engine_, runtime_, bytes_sent_per_step_));
    if (job_.leads())
      write_atomically(config_.output_dir / "summary.json", dump_json(summary, 2) + "\n");
    store_.flush();
    if (!finished())
      log::info("stopped after step {} of {}; run the same command again to go on", progress_.step,
                total_steps_);
    return finished() ? kFinished : kSavedButUnfinished;
  }

  const Config& config_;
  const Settings& settings_;
  Task& task_;
  comm::Runtime& runtime_;
  comm::Job& job_;
  RunFolder folder_;
  checkpoint::Store store_;
  std::optional<zero::Engine> engine_;
  std::optional<Saver> saver_;
  std::optional<Reporter> reporter_;  ///< on rank 0

  Identity identity_;
  Progress progress_;
  int64_t total_steps_ = 0;
  const bool validates_ = !task_.validation_sets().empty();
  const bool reads_late_ = config_.read_loss_late.value_or(runtime_.device->torch().is_cuda());
  std::optional<Unread> unread_;
  std::optional<Unread> broken_;  ///< the non-finite step that ends the run
  Clock::time_point read_at_;
  bool stop_asked_ = false;
  bool save_asked_ = false;
  std::vector<checkpoint::Score> scores_;  ///< of the current step, if it was validated
  int64_t saved_step_ = -1;
  Clock::time_point saved_at_ = Clock::now();

  Clock::time_point voted_at_;
  double longest_gap_ = 0;
  int64_t steps_here_ = 0;
  Clock::time_point warmed_up_;
  double audio_seconds_ = 0;
  double speed_ = std::numeric_limits<double>::quiet_NaN();
  int64_t bytes_sent_per_step_ = 0;
  bool tracing_ = false;
};

}  // namespace

int train(const Config& config, const Settings& settings, Task& task, comm::Runtime& runtime) {
  config.check();
  check_metric(config, task);
  if (config.zero.precision != zero::Precision::fp16 && config.fp16 != optim::LossScaleConfig())
    log::warn("the [fp16] keys have no effect unless train.precision = fp16");
  check_parameters(task.model());
  runtime.job.set_timeout(config.timeout_seconds);
  Trainer trainer(config, settings, task, runtime);
  return runtime.job.run([&] { return trainer.run(); });
}

}  // namespace shardvox::train
