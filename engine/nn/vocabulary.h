// The embedding table and the output layer. They are by far the largest tensors, so each is cut
// into slices of rows, and each slice is a unit that is gathered and reduced alone.
#pragma once

#include "engine/nn/model.h"

namespace shardvox::nn {

/// Where the tokens of a batch go, sorted by id so that each slice's are a range.
struct Tokens {
  Tokens() = default;
  /// Pairs of an id and the row that it fills.
  Tokens(std::vector<std::pair<int64_t, int64_t>> placed, at::Device device);

  std::vector<int64_t> host_ids;
  at::Tensor ids;
  at::Tensor rows;
};

class Vocabulary {
 public:
  /// A [size, width] table in slices of about `slice_elements`.
  Vocabulary(Model& model, const std::string& name, int64_t size, int64_t width,
             int64_t slice_elements);

  /// Adds the units that write the tokens' embeddings into their rows of the one activation,
  /// which are zero until then.
  void add_embedding(Model& model, const std::function<const Tokens&(const Batch&)>& tokens) const;

  /// Adds the units that take the hidden states at the labels to the summed cross-entropy and the
  /// number of labels predicted. They never hold more than one slice's logits.
  ///
  /// All but the last unit can also run alone: to a chain for label_losses() or, if the targets are
  /// undefined, to one that ends in all the logits, in fp32.
  void add_loss(Model& model, const std::function<const at::Tensor&(const Batch&)>& targets) const;

  static at::Tensor label_losses(const Tensors& chain);

 private:
  int64_t size_;
  std::vector<Parameter*> slices_;
};

}  // namespace shardvox::nn
