#pragma once

#include "engine/plan/footprint.h"
#include "engine/zero/schedule.h"
#include "engine/zero/state.h"

namespace shardvox::zero {

class Tape;

/// This rank's micro-batches of one step. Every rank has equally many; null is an empty one. They
/// must live until the step's totals have been read.
using Rounds = std::vector<std::unique_ptr<nn::Batch>>;

/// Sums over all ranks.
struct Totals {
  double loss;
  double predicted;
  double gradient_norm;       ///< unscaled, before clipping
  bool skipped;               ///< the loss or the gradient was not finite
  std::vector<double> votes;  ///< the caller's own values
};

/// ZeRO stages 0 to 3 for one model. All ranks must make the same calls in the same order.
class Engine {
 public:
  /// The model and the runtime must outlive the engine. Use it inside Job::run(): destroying it
  /// waits for its collectives, which never end once a rank has failed.
  Engine(const nn::Model& model, const Config& config, const optim::Config& optimizer,
         comm::Runtime& runtime);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Queues forward and backward, for the gradient of loss_scale() times the summed loss.
  /// `loss_scale` is called once, with a forward pass already queued, so it may wait for the
  /// totals of the step before without leaving a GPU idle.
  void accumulate(const Rounds& rounds, const std::function<double()>& loss_scale);
  /// Queues forward and backward for some of the units, the last of which returns the loss.
  /// `inputs`, if any, are the first unit's input in each round.
  void accumulate(nn::UnitRange units, const Rounds& rounds, std::vector<nn::Activations> inputs,
                  const std::function<double()>& loss_scale);
  /// Queues the clipping and the update. `votes` ride along on the norm's all-reduce.
  void update(const optim::Adam::Step& step, const std::vector<double>& votes = {});
  /// Waits for the last update, and returns its totals.
  Totals totals();

  /// Runs the rounds forward only, and returns their totals.
  Totals evaluate(const Rounds& rounds);
  /// Runs some of the units forward, under the same sharding, offload and quantisation as training.
  /// Returns, for each round, the chain and the named activations that later units read.
  std::vector<nn::Activations> forward(nn::UnitRange units, const Rounds& rounds,
                                       std::vector<nn::Activations> inputs = {});

  /// Gives the trainable parameters other values. The optimizer's moments stay as they are.
  void load_trainable(const Weights& weights);

  /// Runs a step's rounds again, and says where on any rank a value first stops being finite.
  std::string find_non_finite(const Rounds& rounds, double loss_scale);

  State& state() { return state_; }
  const Footprint& footprint() const { return footprint_; }
  int64_t bytes_sent() const { return context_.bytes_sent; }

 private:
  friend class Inference;

  /// One for each round; null for an empty one.
  using Tapes = std::vector<std::shared_ptr<Tape>>;

  /// A run of some units over a step's rounds.
  struct Pass {
    nn::UnitRange units;
    std::function<double()> loss_scale;  ///< forward only if there is none
    /// Called on the compute stream after each unit, with that action's index in the schedule.
    std::function<void(std::size_t, const Action&, const Tape&)> observer;
  };

  const std::vector<Action>& schedule_of(const Pass& pass);
  /// Starts a step's totals and gradients, and runs a pass that ends in the loss.
  void run_to_loss(Pass pass, Tapes tapes);
  void run(const Pass& pass, Tapes tapes);
  void move_state(const Action& action, bool last_round);
  void visit(const Action& action, Tape& tape, bool train, double loss_scale);
  void reduce_totals(const std::vector<double>& votes);
  /// Marks the point that totals() waits for.
  void end_step();
  void drain();

  const nn::Model& model_;
  Context context_;
  Footprint footprint_;
  std::map<std::pair<nn::UnitRange, bool>, std::vector<Action>>
      schedules_;  ///< by units and `train`
  std::vector<bool> recomputed_;
  State state_;
  at::Tensor totals_;  ///< fp64, on the device
  at::Tensor host_totals_;
  device::Event totalled_;
  int64_t spans_totalled_ = 0;  ///< the timeline's, up to that point
  double unscale_ = 1;
};

}  // namespace shardvox::zero
