#pragma once

#include <map>

#include "engine/optim/adam.h"
#include "engine/zero/gradient_store.h"
#include "engine/zero/parameter_store.h"

namespace shardvox::zero {

struct StateBytes {
  int64_t parameters;
  int64_t gradients;
  int64_t optimizer;
};

/// A piece of a parameter that this rank saves. The moments are absent for a frozen one.
struct SavedPiece {
  std::string name;
  int64_t first;
  Weight weight;
  std::optional<Weight> mean;
  std::optional<Weight> variance;
};

/// All that a rank keeps between steps, and its way in from files and out to them.
class State {
 public:
  /// Reads only this rank's ranges of each Parameter::source.
  State(Context& context, const nn::Model& model, const optim::Config& optimizer);

  /// Reads this rank's ranges of the moments, which are named as their parameters are.
  void load_moments(const Weights& means, const Weights& variances);

  /// This rank's share of what a checkpoint holds. The pieces read live memory, so no update may
  /// run until they have been written.
  std::vector<SavedPiece> saved_pieces() const;

  /// This rank's terms of a checksum of the frozen weights, by top-level module. Their sum over
  /// ranks is the same for any rank count, stage and precision.
  const std::map<std::string, std::uint64_t>& frozen_checksums() const { return checksums_; }

  StateBytes bytes() const;

  ParameterStore parameters;
  GradientStore gradients;
  optim::Adam adam;

 private:
  void load_frozen(std::size_t block);
  void load_trainable(std::size_t block);
  void fill(const at::Tensor& flat, const Piece& piece, const Weight& source) const;

  Context& context_;
  std::map<std::size_t, optim::Adam::Buffers> buffers_;  ///< by block
  std::map<std::string, std::uint64_t> checksums_;
};

}  // namespace shardvox::zero
