#include "engine/train/run.h"

#include <random>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/train/preflight.h"
#include "engine/train/results.h"

namespace shardvox::train {
namespace {

constexpr const char* kSummaryFile = RunFolder::kSummaryFile;
/// Says which run a summary is of, for when its checkpoints have been deleted.
constexpr const char* kIdentityFile = ".identity.json";

std::string new_run_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

Json values_by_set(const std::vector<checkpoint::Score>& scores) {
  Json values;
  for (const checkpoint::Score& score : scores) values[score.set] = score.values;
  return values;
}

}  // namespace

Run::Run(const Config& config, const Settings& settings, Task& task, comm::Runtime& runtime)
    : config_(config),
      settings_(settings),
      task_(task),
      runtime_(runtime),
      folder_(config, task.files(), runtime.job),
      store_(config.checkpoint, config.output_dir, folder_.scratch(), runtime.job) {}

void Run::restore() {
  const Terms terms = task_.terms();
  zero::Config zero = config_.zero;
  if (zero.offload_dir.empty()) zero.offload_dir = folder_.scratch();
  runtime_.job.set_memory_advice(terms.to_save_memory);

  const std::optional<checkpoint::Checkpoint> start = store_.find_start();
  run_id_ = runtime_.job.from_leader(
      [&] { return start && !start->run_id().empty() ? start->run_id() : new_run_id(); });
  folder_.set_run_id(run_id_);
  start_ = Start::of(task_.model());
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
    resume(*start);
    engine_->state().load_moments(means, variances);
  } else if (const std::optional<ImportedState> imported_state = task_.imported_state()) {
    take_over(*imported_state);
  } else {
    last_step_ = train::last_step(progress_, config_, task_);
    check_warmup(config_, task_, last_step_);
  }
}

void Run::resume(const checkpoint::Checkpoint& start) {
  const JsonObject& index = start.index();
  progress_ = index.get<Progress>("progress");
  changes_ = index.get("changes", Json::array());
  Resumption from{progress_.position, index.at("settings"), index.get("task", Json()), changes_};
  const auto find_position = [&] {
    progress_.position = task_.resume(from);
    last_step_ = train::last_step(progress_, config_, task_);
  };
  find_position();

  const Comparison comparison(index, invariants_, settings_, finished());
  if (!comparison.changes().empty()) {
    admit(comparison, start.folder());
    from.changes = changes_;
    const bool restarts =
        config_.checkpoint.on_change == checkpoint::Config::OnChange::restart_data;
    if (restarts && comparison.changes_training()) from = {.changes = changes_};
    find_position();
    if (finished() && comparison.changes_training())
      throw InputError(
          "{} since {} was saved, and the run has no step left for that to act on. Give it more "
          "steps, or choose another output_dir",
          comparison.describe(), start.folder().string());
    if (finished() && !task_.validation_sets().empty()) progress_.owes_validation = true;
  }
  if (is_past_its_end(progress_, config_))
    throw InputError(
        "{} has had more steps than train.max_steps and train.epochs now ask for. Raise them, "
        "choose another output_dir, or go back with checkpoint.resume_from",
        start.folder().string());

  if (comparison.differs("train.precision") || comparison.differs("fp16.loss_scale"))
    progress_.scaler = optim::LossScaler::start(config_.fp16);
  const checkpoint::Basis basis =
      checkpoint::Metric(config_.checkpoint.best_by).basis(task_.validation_sets());
  if (!basis.matches({progress_.best_basis, progress_.best_method}))
    progress_.validations_since_best = 0;
  start_scores_ = still_comparable(index.get("start_scores", start_scores_), task_);
  // The start itself may be what changed. The choice of final/ validates it again.
  if (comparison.changes_training() && !config_.checkpoint.fixed_blend()) start_scores_.clear();
  if (fs::equivalent(start.folder().parent_path(), store_.folder())) {
    saved_step_ = progress_.step;
    saved_step_is_interim_ = index.get("interim", false);
  } else {
    foreign_start_ = start;
  }
}

void Run::admit(const Comparison& comparison, const fs::path& stored_in) {
  const std::string what =
      fmt::format("{} since {} was saved", comparison.describe(), stored_in.string());
  if (std::ranges::any_of(comparison.changes(), &Change::is_fixed))
    throw InputError("{}. Undo that, or {}", what, task_.terms().to_start_from_a_result);
  if (config_.checkpoint.on_change == checkpoint::Config::OnChange::stop)
    throw InputError(
        "{}. Undo that, choose another output_dir, or set checkpoint.on_change to keep_position "
        "or restart_data",
        what);
  log::info("{}", what);
  for (const Change& change : comparison.changes())
    changes_.push_back({{"step", progress_.step}, {"what", change.what}});
  has_new_changes_ = true;
}

void Run::take_over(const ImportedState& imported_state) {
  progress_.step = imported_state.step;
  progress_.updates = imported_state.updates;
  progress_.scheduled_steps = imported_state.updates;
  progress_.position = imported_state.position;
  engine_->state().load_moments(imported_state.means, imported_state.variances);
  last_step_ = train::last_step(progress_, config_, task_);
  if (last_step_ <= progress_.step)
    throw InputError(
        "the run to go on from is at step {}, which leaves none to take; raise train.epochs or "
        "train.max_steps",
        progress_.step);
}

bool Run::already_concluded() {
  return runtime_.job.leader_decides([this] { return summary_says_concluded(); });
}

bool Run::summary_says_concluded() const {
  const fs::path path = config_.output_dir / kSummaryFile;
  if (!fs::exists(path) || !fs::exists(config_.output_dir / RunFolder::kFinal)) return false;
  const Json content = Json::parse(read_file(path), nullptr, /*allow_exceptions=*/false);
  if (!content.is_object()) {
    log::warn("{} is damaged, and will be written again", path.string());
    return false;
  }
  const JsonObject summary(content, path.string());
  if (!summary.get("finished", false)) return false;

  const auto steps = summary.get<int64_t>("steps");
  if (is_saved()) return is_complete() && steps == progress_.step && !has_new_changes_;

  // The finished run has no checkpoint, or the job goes on from another run's.
  const fs::path identity_file = config_.output_dir / kIdentityFile;
  if (foreign_start_ && !checkpoint::list(store_.folder()).empty()) return false;
  std::string difference = "it does not record how it was made";
  if (fs::exists(identity_file)) {
    const Comparison comparison(JsonObject::read(identity_file), invariants_, settings_,
                                /*is_finished=*/true);
    const bool is_as_long = summary.get("stopped_early", false)
                                ? steps <= last_step_ && !comparison.differs("valid.patience")
                                : steps == last_step_;
    if (comparison.changes().empty() && is_as_long) return true;
    difference = comparison.changes().empty() ? "its length changed" : comparison.describe();
  }
  throw InputError(
      "{} holds a finished run but no checkpoint to continue from, and {}. To go on from its "
      "final/, {}",
      config_.output_dir.string(), difference, task_.terms().to_start_from_a_result);
}

void Run::begin() {
  constexpr int64_t kBeforeAnyStep = -1;
  if (runtime_.job.leads()) folder_.check_results();
  store_.continue_from(saved_step_.value_or(kBeforeAnyStep));
  const bool may_need_the_best = config_.checkpoint.final != checkpoint::Config::Final::last;
  if (foreign_start_ && may_need_the_best && store_.take_best_before(*foreign_start_))
    saved_step_ = progress_.step;
  store_.start_mirror(run_id_);
  if (progress_.step > 0) log::info("resuming after step {}", progress_.step);
  if (!runtime_.job.leads()) return;
  folder_.files().remove_file(kSummaryFile);
  folder_.write_config(settings_.to_toml());
  for (const auto& [name, content] : task_.files().fixed)
    folder_.files().write_file(name, content());
}

void Run::save(const std::vector<checkpoint::Score>& scores, bool is_last, bool interim) {
  checkpoint::Contents contents{identity(), task_.description()};
  contents.index.update({{"step", progress_.step},
                         {"progress", progress_},
                         {"scores", scores},
                         {"start_scores", start_scores_},
                         {"changes", changes_},
                         {"task", task_.state()},
                         {"interim", interim},
                         {"shapes", stored_shapes(task_.model())},
                         {"resumed_from", config_.checkpoint.resume_from}});
  if (runtime_.job.leads()) contents.attachments = task_.attachments();
  saver_->begin(std::move(contents), is_last);
  saved_step_ = progress_.step;
  saved_step_is_interim_ = interim;
  has_saved_ = true;
}

void Run::add_scores(const std::vector<checkpoint::Score>& scores, bool is_worth_keeping) {
  if (is_worth_keeping) saved_step_is_interim_ = false;
  store_.amend(progress_.step,
               {{"progress", progress_}, {"scores", scores}, {"interim", saved_step_is_interim_}});
}

void Run::finish_saving() {
  store_.finish();
  Json fields = Json::object();
  if (saved_step_is_interim_) fields["interim"] = false;
  if (finished() && !has_saved_) {  // no step was left, so no new checkpoint has these
    fields.update(identity());
    fields["changes"] = changes_;
  }
  if (!fields.empty()) store_.amend(progress_.step, fields);
}

std::optional<Candidate> Run::write_final() {
  FinalModel model(config_.checkpoint, task_, *engine_, runtime_.job, store_.folder(), start_,
                   start_scores_);
  std::optional<Candidate> chosen;
  try {
    chosen = model.choose(progress_.step);
  } catch (const Interrupted&) {
    return std::nullopt;
  }
  if (!runtime_.job.leads()) return chosen;
  heartbeat("writing final/");
  const Weights weights = model.weights_of(*chosen);
  folder_.write_final([&](const fs::path& staged) { task_.write_model(staged, weights); });
  const std::string folder = (config_.output_dir / RunFolder::kFinal).string();
  if (chosen->is_the_start()) {
    log::warn(
        "validation shows no gain from this run, so {} is the model that it began from. For the "
        "last step in its place, run it again with checkpoint.final=last and "
        "checkpoint.on_change=keep_position",
        folder);
    return chosen;
  }
  const bool is_last_step = chosen->steps == std::vector{progress_.step} && chosen->blend == 0;
  if (!is_last_step) log::info("the result is {}", chosen->describe());
  log::info("the trained model is in {}", folder);
  return chosen;
}

bool Run::conclude(const Meter& meter) {
  comm::Job& job = runtime_.job;
  const std::optional<Candidate> result = is_complete() ? write_final() : std::nullopt;
  Json summary{{"finished", result.has_value()},
               {"steps", progress_.step},
               {"stopped_early", stopped_early(progress_, config_)},
               {task_.terms().work + "_per_second", meter.speed()}};
  if (result) {
    summary.update(
        {{"final", final_choice()},
         {"final_steps", result->is_the_start() ? std::vector<int64_t>{0} : result->steps},
         {"final_blend", result->blend}});
    if (!start_scores_.empty()) summary["before"] = values_by_set(start_scores_);
    if (!result->scores.empty()) summary["after"] = values_by_set(result->scores);
  }
  summary.update(largest_rank(*engine_, runtime_, meter.most_bytes_sent()));
  if (!changes_.empty()) summary["changes"] = changes_;
  if (job.leads()) {
    folder_.files().write_file(kIdentityFile, dump_json(identity()) + "\n");
    folder_.files().write_file(kSummaryFile, dump_json(summary, 2) + "\n");
  }
  if (result && progress_.step > 0) task_.review(*engine_, start_scores_, result->scores);
  store_.flush();
  return result.has_value();
}

}  // namespace shardvox::train
