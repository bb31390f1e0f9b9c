#pragma once

#include "models/llm_asr/projectors/projector.h"

namespace shardvox::asr {

/// Joins each `stack` of an encoder's outputs into one row. No stack spans two utterances.
struct Stacking {
  int64_t stack = 1;
  bool drops_partial = false;  ///< an utterance's last stack, rather than filling it with zeros
  bool keeps_padding = true;   ///< the states of the encoder's padding are stacked too

  int64_t width(const Encoder& encoder) const { return stack * encoder.width(); }
  int64_t rows(const Encoder& encoder, int64_t samples) const;
  /// [the rows of all utterances, width()].
  at::Tensor apply(const Encoder& encoder, const at::Tensor& outputs,
                   const AudioInput& audio) const;

 private:
  int64_t used_outputs(const Encoder& encoder, int64_t samples) const;
};

}  // namespace shardvox::asr
