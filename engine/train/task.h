#pragma once

#include "engine/base/safetensors.h"
#include "engine/checkpoint/ranking.h"
#include "engine/zero/engine.h"

namespace shardvox::train {

/// The next batch to train on. Both count from 0.
struct Position {
  int64_t epoch = 0;
  int64_t batch = 0;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, epoch, batch)

/// One optimizer step. All but `rounds` describe the whole step, and are equal on every rank.
struct Step {
  zero::Rounds rounds;
  int64_t labels = 0;
  Position next;
  double work = 0;  ///< in the task's own unit, which Terms::work names

  /// What the summed loss is divided by. A step whose every example was skipped has no labels.
  double divisor() const { return static_cast<double>(std::max<int64_t>(1, labels)); }
};

/// A task's own words, for the run's records and for messages.
struct Terms {
  /// The field of metrics.jsonl for Step::work. With "_per_second" it names the speed.
  std::string work = "work";
  std::string speed_unit = "work/s";  ///< in the progress bar
  std::string examples = "examples";  ///< the field for the size of a validation set

  // Advice, each of which completes a message.
  std::string to_train_something = "make some parameter trainable";
  std::string to_validate = "give the task a validation set";
  std::string to_measure_more;  ///< a sentence, on the metrics that a setting would add
  std::string to_start_from_a_result = "start a new run in another output_dir";
  std::string to_save_memory =
      "Use smaller micro-batches, set train.recompute=true, or raise zero.stage";

  /// The validation metrics that the log shows in percent, each with its name there.
  std::map<std::string, std::string> percentages;
};

/// Something that a resume must find as its checkpoint had it.
struct Invariant {
  std::string id;     ///< what a checkpoint stores it under, so it must never change
  std::string label;  ///< what a message calls it, if that is not the id
  std::string value;
  /// The value assumed for a checkpoint that lacks the id, such as a setting's default before that
  /// was added.
  std::string when_absent;
  Effect effect = Effect::result;  ///< or `validation`, if it changes only scores
  /// The checkpoint would be wrong under another value, so none is admitted.
  bool is_fixed = false;
};

/// What a task is told of the checkpoint that its run goes on from.
struct Resumption {
  Position position;  ///< as it was saved
  Json settings;      ///< as they were saved
  Json state;         ///< Task::state() at that time; null if the data starts again
  /// The changes that checkpoint.on_change has admitted in this run: each has its "step" and
  /// "what".
  Json changes;
};

/// Where another trainer left a run.
struct ImportedState {
  int64_t step = 0;
  int64_t updates = 0;  ///< steps that were not skipped
  Position position;
  Weights means;  ///< Adam's two moments, of every trainable parameter
  Weights variances;
};

/// A long Task::validate() throws this, on all ranks together, once Job::any_asked_to_stop(). The
/// run then saves and stops, and the next job validates.
struct Interrupted : std::exception {};

/// What is trained, and on what. Every rank gets the same calls.
class Task {
 public:
  /// The task's own files in the run's folder, by name.
  struct Files {
    /// What each holds, which is written before the first step. It is called on rank 0 alone.
    std::map<std::string, std::function<std::string()>> fixed;
    std::vector<std::string> logs;  ///< those that the task appends to itself
  };

  virtual ~Task() = default;

  virtual nn::Model& model() = 0;
  /// Sets starting weights that take work to find. A resumed run is not asked.
  virtual void initialise(const zero::Config& /*config*/) {}
  /// The state of another trainer's run to go on from. A resumed run is not asked.
  virtual std::optional<ImportedState> imported_state() const { return std::nullopt; }
  /// What a reader needs, beside the stored weights, to build the model again.
  virtual Json description() const { return Json::object(); }
  virtual Files files() const { return {}; }
  /// Files that each checkpoint holds beside description(), by name. Rank 0 alone is asked.
  virtual std::map<std::string, std::string> attachments() const { return {}; }
  /// What resume() will need beyond the position.
  virtual Json state() const { return nullptr; }
  /// Returns where the data goes on, which is elsewhere if it is now cut into other batches.
  virtual Position resume(const Resumption& from) { return from.position; }
  virtual Terms terms() const { return {}; }

  virtual std::vector<Invariant> invariants() const { return {}; }

  /// The steps from `position` to the end of the first `epochs` epochs.
  virtual int64_t steps_left(Position position, int64_t epochs) const = 0;
  /// The next `steps` calls of next() start at `position`. All ranks call it together.
  virtual void seek(Position position, int64_t steps) = 0;
  virtual Step next() = 0;

  /// The sets and metrics that validate() reports, with any values. Empty for no validation.
  virtual std::vector<checkpoint::Score> validation_sets() const { return {}; }
  virtual std::vector<checkpoint::Score> validate(zero::Engine& /*engine*/) { return {}; }

  /// For the model that the run began from, which a setting for trained ones must not put at a
  /// loss.
  virtual std::vector<checkpoint::Score> validate_start(zero::Engine& engine) {
    return validate(engine);
  }
  /// validate() in two parts, for the choice among models for `final/`. The first has the loss.
  virtual std::vector<checkpoint::Score> validate_cheaply(zero::Engine& engine) {
    return validate(engine);
  }
  virtual void finish_validating(zero::Engine& /*engine*/,
                                 std::vector<checkpoint::Score>& /*scores*/) {}
  /// Whether the model that the engine holds is of no use, whatever its scores are. The task tells
  /// the user why. It is asked first of the last step, and all ranks must give one answer.
  virtual bool has_failed(zero::Engine& /*engine*/) { return false; }

  /// Says whether a finished run helped. `before` is empty if the start was not validated, and
  /// `after` has the scores of `final/`. The engine holds any of the candidates for that.
  virtual void review(zero::Engine& /*engine*/, const std::vector<checkpoint::Score>& /*before*/,
                      const std::vector<checkpoint::Score>& /*after*/) {}

  /// The model that is the mean of some checkpoints, given the weights of each.
  virtual Weights average(const std::vector<Weights>& checkpoints) const {
    return mean_weights(checkpoints);
  }
  /// A `trained` model, `share` of the way back to its `start`. What that lacks stays as trained.
  virtual Weights blend(const Weights& trained, Weights start, double share) const {
    start.insert(trained.begin(), trained.end());
    return share == 1 ? start : mean_weights({trained, start}, {1 - share, share});
  }

  /// Writes the finished model into an empty folder. Rank 0 alone is asked.
  virtual void write_model(const fs::path& folder, const Weights& weights) const {
    write_safetensors(folder / "model.safetensors", weights);
  }
};

}  // namespace shardvox::train
