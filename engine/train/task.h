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
  double audio_seconds = 0;
  Position next;

  /// Of the summed loss. A step whose every example was skipped has no labels.
  double divisor() const { return static_cast<double>(std::max<int64_t>(1, labels)); }
};

/// What is trained, and on what. Every rank gets the same calls.
class Task {
 public:
  virtual ~Task() = default;

  virtual nn::Model& model() = 0;
  /// Sets starting weights that take work to find. A resumed run is not asked.
  virtual void initialise(const zero::Config& /*config*/) {}
  /// What a reader needs, beside the stored weights, to build the model again.
  virtual Json description() const { return Json::object(); }
  /// Things that a resume must find unchanged, by the name to give them if they have changed.
  virtual std::map<std::string, std::string> identity() const { return {}; }

  /// The steps from `position` to the end of the first `epochs` epochs.
  virtual int64_t steps_left(Position position, int64_t epochs) const = 0;
  /// The next `steps` calls of next() start at `position`. All ranks call it together.
  virtual void seek(Position position, int64_t steps) = 0;
  virtual Step next() = 0;

  /// The sets and metrics that validate() reports, with any values. Empty for no validation.
  virtual std::vector<checkpoint::Score> validation_sets() const { return {}; }
  virtual std::vector<checkpoint::Score> validate(zero::Engine& /*engine*/) { return {}; }

  /// Writes the finished model into an empty folder. Rank 0 alone is asked.
  virtual void write_model(const fs::path& folder, const Weights& weights) const {
    write_safetensors(folder / "model.safetensors", weights);
  }
};

}  // namespace shardvox::train
