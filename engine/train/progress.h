// What a checkpoint records of the loop, and the checks that make continuing from it safe.
#pragma once

#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

struct Progress {
  int64_t step = 0;
  int64_t updates = 0;  ///< steps that were not skipped
  int64_t skipped_in_a_row = 0;
  Position position;
  optim::LossScaler scaler;
  double best = std::numeric_limits<double>::max();  ///< the lowest badness validated so far
  std::string best_basis;
  int64_t validations_since_best = 0;
  bool owes_validation = false;  ///< one was due at this step, and the job had to stop
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, step, updates, skipped_in_a_row, position, scaler,
                                   best, best_basis, validations_since_best, owes_validation)

using Identity = std::map<std::string, std::string>;

/// The task's invariants, and the frozen weights' checksums. All ranks must call.
std::vector<Invariant> gather_invariants(const Task& task, zero::Engine& engine, comm::Job& job);
/// As a checkpoint stores them: values by id.
Identity to_identity(const std::vector<Invariant>& invariants);
/// The labels of those that differ from a checkpoint's.
std::vector<std::string> changed_since(Identity stored, const std::vector<Invariant>& invariants);

/// The same values, each by the oldest id that it has had.
Identity identify(const Task& task, zero::Engine& engine, comm::Job& job);

/// Makes the trainable parameters start from a checkpoint. Throws InputError if they are not the
/// ones that it trained.
void restore_weights(nn::Model& model, const checkpoint::Checkpoint& from, const Terms& terms = {});

/// The progress to continue with. Throws InputError if an invariant has changed and the config
/// does not say what to do then, and logs any other setting that has changed.
Progress restore_progress(const checkpoint::Checkpoint& from,
                          const std::vector<Invariant>& invariants, const Json& settings,
                          const Config& config, const Terms& terms);
Progress restore_progress(const checkpoint::Checkpoint& from, const Identity& identity,
                          const Json& settings, const Config& config);

/// The shapes of the tensors that a checkpoint holds, and this rank's pieces of them.
Json stored_shapes(const nn::Model& model);
Weights stored_pieces(const zero::State& state);
Weights stored_pieces(const std::vector<zero::SavedPiece>& saved);

}  // namespace shardvox::train
