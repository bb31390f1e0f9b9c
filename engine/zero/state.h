#pragma once

#include <map>

#include "engine/zero/snapshot.h"

namespace shardvox::zero {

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
  State(Context& context, const nn::Model& model, const optim::Config& config);

  /// Reads this rank's ranges of the trainable parameters again. No stream may be using them.
  void load_trainable(const Weights& weights);
  /// Reads this rank's ranges of the moments, which are named as their parameters are.
  void load_moments(const Weights& means, const Weights& variances);

  /// This rank's share of what a checkpoint holds. The pieces read live memory, so no update may
  /// run until they have been written.
  std::vector<SavedPiece> saved_pieces() const;
  /// This rank's share of a checkpoint, as pieces that wait for the last snapshot and read that.
  std::vector<SavedPiece> snapshot_pieces() const;

  /// This rank's terms of a checksum of the frozen weights, by top-level module. Their sum over
  /// ranks is the same for any rank count, stage and precision.
  const std::map<std::string, std::uint64_t>& frozen_checksums() const { return checksums_; }

  ParameterStore parameters;
  GradientStore gradients;
  OptimizerStore optimizer;
  Snapshot snapshot;

 private:
  using Source = std::function<const Weight&(const nn::Parameter&)>;
  using Taker = std::function<void(int64_t, std::span<const float>)>;

  /// Calls take(offset in `range`, values) on consecutive parts of a block's range.
  void stream(std::size_t block, Range range, const Source& source, const Taker& take) const;
  void fill(const Stash& stash, std::size_t block, Range range, const Source& source) const;
  void fill_trainable(const Source& source) const;
  /// `ready` must happen before `arrays` are read.
  std::vector<SavedPiece> pieces_of(const std::map<std::size_t, Snapshot::Arrays>& arrays,
                                    const device::Event& ready) const;
  void load_frozen(std::size_t block);

  Context& context_;
  std::map<std::string, std::uint64_t> checksums_;
};

}  // namespace shardvox::zero
