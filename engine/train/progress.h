// What a checkpoint records of the loop and of the model.
#pragma once

#include "engine/train/config.h"
#include "engine/train/task.h"

namespace shardvox::train {

struct Progress {
  int64_t step = 0;
  int64_t updates = 0;          ///< steps that were not skipped
  int64_t scheduled_steps = 0;  ///< how far the learning rate's schedule has got
  int64_t skipped_in_a_row = 0;
  Position position;
  optim::LossScaler scaler;
  double best = std::numeric_limits<double>::max();  ///< the lowest badness validated so far
  std::string best_basis;  ///< with `best_method`, the checkpoint::Basis of `best`
  std::string best_method;
  int64_t validations_since_best = 0;
  bool owes_validation = false;  ///< one was due at this step, and the job had to stop
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, step, updates, scheduled_steps, skipped_in_a_row,
                                   position, scaler, best, best_basis, best_method,
                                   validations_since_best, owes_validation)

/// Makes the trainable parameters start from a checkpoint. Throws InputError if they are not the
/// ones that it trained.
void restore_weights(nn::Model& model, const checkpoint::Checkpoint& from, const Terms& terms);

/// The shapes of the tensors that a checkpoint holds, and this rank's pieces of them.
Json stored_shapes(const nn::Model& model);
Weights stored_pieces(const std::vector<zero::SavedPiece>& saved);

}  // namespace shardvox::train
