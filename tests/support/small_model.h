// A model in plain ATen ops, and its training through the engine.
#pragma once

#include "engine/zero/engine.h"

namespace shardvox::tests {

struct Rows : nn::Batch {
  explicit Rows(at::Tensor rows) : x(std::move(rows)) {}
  std::string describe() const override { return "some rows"; }
  at::Tensor x;
};

inline constexpr int kSteps = 4;

/// A frozen layer, then trainable ones with a tied weight at both ends, a frozen one between, and
/// a parameter that never gets a gradient.
void build(nn::Model& model);

at::Tensor rows_of_step(int step);

/// Two rows to a micro-batch, dealt to the ranks in turn.
zero::Rounds deal(const at::Tensor& rows);

struct Trained {
  at::Tensor curve;  ///< each step's loss and gradient norm
  at::Tensor saved;  ///< the votes, and this rank's part of a checkpoint
};

Trained train(zero::Config config);

}  // namespace shardvox::tests
