#include "engine/train/run.h"

#include "engine/base/log.h"
#include "engine/train/results.h"

namespace shardvox::train {
namespace {

constexpr const char* kSummaryFile = "summary.json";

Json values_by_set(const std::vector<checkpoint::Score>& scores) {
  Json values;
  for (const checkpoint::Score& score : scores) values[score.set] = score.values;
  return values;
}

/// Without those whose data or method has changed, which would show a gain that is none.
std::vector<checkpoint::Score> still_comparable(std::vector<checkpoint::Score> scores,
                                                const Task& task) {
  const std::vector<checkpoint::Score> sets = task.validation_sets();
  std::erase_if(scores, [&](const checkpoint::Score& score) {
    const auto now = std::ranges::find(sets, score.set, &checkpoint::Score::set);
    return now == sets.end() || now->data != score.data || now->method != score.method;
  });
  return scores;
}

}  // namespace

Run::Run(const Config& config, const Settings& settings, Task& task, comm::Runtime& runtime)
    : config_(config),
      settings_(settings),
      task_(task),
      runtime_(runtime),
      folder_(config.output_dir, runtime.job),
      store_(config.checkpoint, config.output_dir, folder_.scratch(), runtime.job) {}

void Run::restore() {
  const Terms terms = task_.terms();
  zero::Config zero = config_.zero;
  if (zero.offload_dir.empty()) zero.offload_dir = folder_.scratch();
  if (zero.memory_advice.empty()) zero.memory_advice = terms.to_save_memory;

  const std::optional<checkpoint::Checkpoint> start = store_.find_start();
  Weights means;
  Weights variances;
  if (start) {
    runtime_.job.read_once([&] {
      restore_weights(task_.model(), *start, terms);
      means = start->read(checkpoint::kMean);
      variances = start->read(checkpoint::kVariance);
    });
  } else {
    task_.initialise(zero);
  }
  log::info("loading the weights");
  engine_.emplace(task_.model(), zero, config_.optim, runtime_);
  saver_.emplace(store_, *engine_, runtime_, config_);
  invariants_ = gather_invariants(task_, *engine_, runtime_.job);

  progress_.scaler = optim::LossScaler::start(config_.fp16);
  if (start) {
    progress_ = restore_progress(*start, invariants_, settings_.to_json(), config_, terms);
    engine_->state().load_moments(means, variances);
    start_scores_ = still_comparable(start->index().get("start_scores", start_scores_), task_);
    const bool is_our_own = fs::equivalent(start->folder().parent_path(), store_.folder());
    if (is_our_own) saved_step_ = progress_.step;
  } else if (const std::optional<Handover> handover = task_.handover()) {
    progress_.step = handover->step;
    progress_.updates = handover->updates;
    progress_.position = handover->position;
    engine_->state().load_moments(handover->means, handover->variances);
    if (train::last_step(progress_, config_, task_) <= progress_.step)
      throw InputError(
          "the run to go on from is at step {}, which leaves none to take; raise train.epochs or "
          "train.max_steps",
          progress_.step);
  }
  last_step_ = train::last_step(progress_, config_, task_);
}

bool Run::already_concluded() {
  return runtime_.job.leader_decides([this] { return summary_says_concluded(); });
}

bool Run::summary_says_concluded() const {
  const fs::path path = config_.output_dir / kSummaryFile;
  if (!fs::exists(path) || !fs::exists(config_.output_dir / "final")) return false;
  const Json content = Json::parse(read_file(path), nullptr, /*allow_exceptions=*/false);
  if (!content.is_object()) {
    log::warn("{} is damaged, and will be written again", path.string());
    return false;
  }
  const JsonObject summary(content, path.string());
  if (!summary.get("finished", false)) return false;

  const auto steps = summary.get<int64_t>("steps");
  const bool resumed = progress_.step > 0 || is_saved();
  if (resumed)
    return finished() && steps == progress_.step && summary.at("final") == final_choice();
  if (steps >= last_step_ || summary.get("stopped_early", false)) return true;
  throw InputError(
      "{} holds a finished run but no checkpoint to continue from. To go on from its final/, {}",
      config_.output_dir.string(), task_.terms().to_start_from_a_result);
}

void Run::begin() {
  constexpr int64_t kBeforeAnyStep = -1;
  store_.continue_from(saved_step_.value_or(kBeforeAnyStep));
  store_.start_mirror();
  if (progress_.step > 0) log::info("resuming after step {}", progress_.step);
  if (!runtime_.job.leads()) return;
  fs::remove(config_.output_dir / kSummaryFile);
  write_atomically(config_.output_dir / "config.toml", settings_.to_toml());
}

void Run::save(const std::vector<checkpoint::Score>& scores, bool is_last) {
  const Json index{{"step", progress_.step},
                   {"progress", progress_},
                   {"scores", scores},
                   {"start_scores", start_scores_},
                   {"identity", to_identity(invariants_)},
                   {"settings", settings_.to_json()},
                   {"shapes", stored_shapes(task_.model())},
                   {"resumed_from", config_.checkpoint.resume_from}};
  saver_->begin(index, task_.description(), is_last);
  saved_step_ = progress_.step;
}

void Run::add_scores(const std::vector<checkpoint::Score>& scores) {
  store_.amend(progress_.step, {{"progress", progress_}, {"scores", scores}});
}

std::vector<checkpoint::Score> Run::final_scores(const std::vector<int64_t>& steps) {
  const int64_t step = steps.size() == 1 ? steps.front() : progress_.step;
  const checkpoint::Checkpoint chosen(store_.folder() / checkpoint::folder_name(step));
  return chosen.index().get<std::vector<checkpoint::Score>>("scores");
}

void Run::conclude(const Meter& meter) {
  comm::Job& job = runtime_.job;
  Json summary{{"finished", is_complete()},
               {"steps", progress_.step},
               {"stopped_early", stopped_early(progress_, config_)},
               {task_.terms().work + "_per_second", meter.speed()}};
  std::vector<checkpoint::Score> scores;
  if (is_complete() && job.leads()) {
    job.activity().set("writing final/");
    const std::vector<int64_t> steps = write_final(
        config_, task_, store_.folder(), folder_.scratch(), [&job] { job.activity().tick(); });
    scores = final_scores(steps);
    summary.update({{"final", final_choice()}, {"final_steps", steps}});
    if (!start_scores_.empty()) summary["before"] = values_by_set(start_scores_);
    if (!scores.empty()) summary["after"] = values_by_set(scores);
    log::info("the trained model is in {}", (config_.output_dir / "final").string());
  }
  summary.update(largest_rank(*engine_, runtime_, meter.most_bytes_sent()));
  if (job.leads())
    write_atomically(config_.output_dir / kSummaryFile, dump_json(summary, 2) + "\n");
  if (is_complete() && progress_.step > 0) task_.review(*engine_, start_scores_, scores);
  store_.flush();
}

}  // namespace shardvox::train
