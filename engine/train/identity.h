// What makes a run the same run, and what becomes of a job that differs from it.
#pragma once

#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

using Identity = std::map<std::string, std::string>;

/// The task's invariants, and the frozen weights' checksums. All ranks must call.
std::vector<Invariant> gather_invariants(const Task& task, zero::Engine& engine, comm::Job& job);
/// The invariants as a checkpoint stores them: values by id.
Identity to_identity(const std::vector<Invariant>& invariants);

struct Change {
  std::string what;  ///< a setting with both its values, or an invariant's label; never a path
  Effect effect;
  bool is_fixed = false;  ///< as Invariant has it
};

/// The invariants that differ from those stored.
std::vector<Change> changed_since(Identity stored, const std::vector<Invariant>& invariants);

/// How a job differs from what an earlier one stored as "identity" and "settings".
class Comparison {
 public:
  /// `is_finished` says that the job has no step left to take.
  Comparison(const JsonObject& stored, const std::vector<Invariant>& invariants,
             const Settings& settings, bool is_finished);

  /// The changes that would make this job's result another than the stored run's.
  const std::vector<Change>& changes() const { return changes_; }
  /// Whether some change is to the training, and not only to its validation.
  bool changes_training() const;
  /// Whether a key has another value, whatever its effect.
  bool differs(const std::string& key) const { return differing_.contains(key); }
  /// The changes, with any keys for files or for reading them that may be their cause.
  std::string describe() const;

 private:
  std::vector<Change> changes_;
  std::set<std::string> differing_;
  std::vector<std::string> likely_causes_;
};

}  // namespace shardvox::train
