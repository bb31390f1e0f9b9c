#pragma once

#include "models/llm_asr/projectors/projector.h"

namespace shardvox::asr {

/// For a decoder that takes the encoder's states as they are.
class NoProjector final : public Projector {
 public:
  using Projector::Projector;

  void add_units(nn::Model& /*model*/) const override {}
  int64_t tokens(int64_t samples) const override { return encoder().audible_states(samples); }
};

}  // namespace shardvox::asr
