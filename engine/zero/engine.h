#pragma once

#include <span>

#include "engine/zero/schedule.h"
#include "engine/zero/state.h"

namespace shardvox::zero {

class Tape;

/// This rank's micro-batches of one step. Every rank has equally many; null is an empty one.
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

  /// Forward and backward: the gradient becomes that of `loss_scale` times the summed loss.
  void accumulate(const Rounds& rounds, double loss_scale);
  /// Clips and applies that gradient. `votes` ride along on the norm's all-reduce.
  Totals update(const optim::Adam::Step& step, const std::vector<double>& votes = {});

  /// Forward only.
  Totals evaluate(const Rounds& rounds);

  /// Calls `body` with every parameter gathered. No collective runs meanwhile, so ranks may do
  /// different amounts of work, as decoding does.
  void with_all_parameters(const std::function<void()>& body);

  /// Runs a step's rounds again, and says where on any rank a value first stops being finite.
  std::string find_non_finite(const Rounds& rounds, double loss_scale);

  State& state() { return state_; }
  at::ScalarType compute_type() const { return context_.type; }
  int64_t bytes_sent() const { return context_.bytes_sent; }

 private:
  /// Called after each unit's pass, with its place in the schedule.
  using Observer = std::function<void(std::size_t, const Action&, const nn::Batch&, const Tape&)>;

  void run(const Rounds& rounds, const std::vector<Action>& schedule, double loss_scale,
           const Observer& observer = {});
  void visit(const Action& action, Tape& tape);
  void reduce_totals(const std::vector<double>& votes);
  Totals read_totals(std::size_t votes, double unscale);

  const nn::Model& model_;
  Context context_;
  std::vector<Action> training_;
  std::vector<Action> evaluation_;
  State state_;
  at::Tensor totals_;  ///< fp64, on the device
  at::Tensor scratch_;
};

}  // namespace shardvox::zero
