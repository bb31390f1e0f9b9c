#pragma once

#include "engine/train/final_model.h"
#include "engine/train/identity.h"
#include "engine/train/meter.h"
#include "engine/train/rules.h"
#include "engine/train/run_folder.h"
#include "engine/train/saver.h"

namespace shardvox::train {

/// What a job takes over from the jobs before it and leaves for those after: the run's folder, its
/// checkpoints, the engine's state and the progress. All ranks must make the same calls.
class Run {
 public:
  /// Claims the folder, and removes nothing from it. The arguments must outlive the run.
  Run(const Config& config, const Settings& settings, Task& task, comm::Runtime& runtime);

  /// Loads the model and any checkpoint. It comes before any other call. Throws InputError if
  /// the job is not one of the run that the folder holds.
  void restore();

  zero::Engine& engine() { return *engine_; }
  const std::string& id() const { return run_id_; }
  RunFolder& folder() { return folder_; }
  checkpoint::Store& store() { return store_; }
  Saver& saver() { return *saver_; }
  Progress& progress() { return progress_; }
  int64_t last_step() const { return last_step_; }
  bool finished() const {
    return progress_.step >= last_step_ || stopped_early(progress_, config_);
  }

  /// Whether the run is finished, and its last step has been validated.
  bool is_complete() const { return finished() && !progress_.owes_validation; }

  /// Whether an earlier job has left this one nothing to do.
  bool already_concluded();
  /// Sets aside what lies past the restored step, and writes the resolved config.
  void begin();

  /// Whether the model that the run starts from has still to be validated.
  bool owes_start_scores() const {
    return config_.valid_at_start && progress_.step == 0 && !finished() && start_scores_.empty();
  }
  void set_start_scores(std::vector<checkpoint::Score> scores) {
    start_scores_ = std::move(scores);
  }

  /// Whether the current step has a checkpoint in this run's folder, or one under way.
  bool is_saved() const { return saved_step_ == progress_.step; }
  /// Starts a checkpoint. `is_last` says that no update will follow.
  void save(const std::vector<checkpoint::Score>& scores, bool is_last, bool interim);
  /// Gives the scores and the progress to the current step's checkpoint, which must be finished. An
  /// interim one becomes lasting if it `is_worth_keeping`.
  void add_scores(const std::vector<checkpoint::Score>& scores, bool is_worth_keeping);
  /// Completes the current step's checkpoint, as a lasting one.
  void finish_saving();

  /// Writes `final/` if the run is complete, and then summary.json. Returns whether it wrote both:
  /// the job may be asked to stop while it chooses the model. No step may follow.
  bool conclude(const Meter& meter);

 private:
  void resume(const checkpoint::Checkpoint& start);
  /// Throws InputError unless checkpoint.on_change lets the run go on with the changes.
  void admit(const Comparison& comparison, const fs::path& stored_in);
  void take_over(const ImportedState& imported_state);
  /// What a later job is compared with.
  Json identity() const {
    return {{"run", run_id_},
            {"identity", to_identity(invariants_)},
            {"settings", settings_.to_json()}};
  }
  /// Whether summary.json is that of this very run, finished. Rank 0 alone calls it.
  bool summary_says_concluded() const;
  /// Returns what it holds; nothing if the job was asked to stop.
  std::optional<Candidate> write_final();
  Json final_choice() const { return settings_.to_json().at("checkpoint.final"); }

  const Config& config_;
  const Settings& settings_;
  Task& task_;
  comm::Runtime& runtime_;
  RunFolder folder_;
  checkpoint::Store store_;
  std::optional<zero::Engine> engine_;
  std::optional<Saver> saver_;
  std::vector<Invariant> invariants_;
  std::string run_id_;
  Progress progress_;
  Start start_;
  std::vector<checkpoint::Score> start_scores_;
  int64_t last_step_ = 0;
  std::optional<int64_t> saved_step_;
  bool saved_step_is_interim_ = false;
  std::optional<checkpoint::Checkpoint> foreign_start_;  ///< if it lies in another folder
  Json changes_ = Json::array();                         ///< as Resumption has them
  bool has_new_changes_ = false;
  bool has_saved_ = false;  ///< in this job
};

}  // namespace shardvox::train
