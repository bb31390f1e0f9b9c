// Which model becomes `final/`. docs/checkpoints.md has the rules and their reasons.
#pragma once

#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

/// The model that a run began from.
struct Start {
  /// Call it before a checkpoint or Task::initialise() changes the model.
  static Start of(const nn::Model& model);

  /// Without those that began at random, other than adapters: they have nothing to go back to.
  Weights weights;
  bool is_whole = true;  ///< no trainable weight is missing
};

/// A model that `final/` may hold.
struct Candidate {
  std::vector<int64_t> steps;  ///< the checkpoints that it is the mean of
  double blend = 0;            ///< the share of the way back to the start
  std::vector<checkpoint::Score> scores;
  bool has_all_scores = false;  ///< and not only those of Task::validate_cheaply()

  bool is_the_start() const { return blend == 1; }
  std::string describe() const;
};

/// Validates candidates in the engine, whose weights it replaces. All ranks must make the same
/// calls, and any may throw Interrupted.
class FinalModel {
 public:
  /// The last step must be in the engine, and in `checkpoints`. `start_scores` is filled if it is
  /// empty and they are needed.
  FinalModel(const checkpoint::Config& config, Task& task, zero::Engine& engine, comm::Job& job,
             fs::path checkpoints, const Start& start,
             std::vector<checkpoint::Score>& start_scores);

  Candidate choose(int64_t last_step);
  /// Nothing is computed until it is read.
  Weights weights_of(const Candidate& candidate) const;

 private:
  /// The steps of the best checkpoints that are sound, best first.
  std::vector<int64_t> best_steps(int64_t most) const;
  Candidate mean_of(std::vector<int64_t> steps) const;
  /// Those that checkpoint.final allows.
  std::vector<Candidate> unblended(int64_t last_step) const;
  /// The share that checkpoint.blend gives, or 0 if there is no start; none if it is to be chosen.
  std::optional<double> fixed_blend() const;
  bool can_read_the_start() const;
  /// Leaves the candidates that owe nothing to the last step, if the first of those has not failed.
  void keep_those_before(int64_t last_step, std::vector<Candidate>& candidates);
  Candidate best_blend(const Candidate& trained);
  /// The first that beats the start of: `chosen`, the model halfway between the two, and the
  /// `others` that have been validated. Or else the start.
  Candidate no_worse_than_start(Candidate chosen, std::vector<Candidate> others);
  /// `step` is any checkpoint's, which gives the weights that never trained.
  Candidate the_start(int64_t step);

  bool has_lower_loss(Candidate& one, Candidate& other);
  /// By checkpoint.best_by, and if that is a tie by the loss.
  bool is_better(Candidate& one, Candidate& other);
  /// The mean over all validation sets, unless checkpoint.best_by names one. Lower is better.
  double badness(const Candidate& candidate, const std::string& metric) const;

  void load(const Candidate& candidate);
  void validate_cheaply(Candidate& candidate);
  void validate(Candidate& candidate);

  const checkpoint::Config& config_;
  Task& task_;
  zero::Engine& engine_;
  comm::Job& job_;
  fs::path checkpoints_;
  const Start& start_;
  std::vector<checkpoint::Score>& start_scores_;
  checkpoint::Metric metric_;
  Candidate loaded_;  ///< what the engine holds
};

}  // namespace shardvox::train
