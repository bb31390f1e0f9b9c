// What FunASR, WeNet and OSUM call the tensors of the parts that Shardvox has too. Each function
// adds rules to `naming`.
#pragma once

#include "models/llm_asr/families/naming.h"

namespace shardvox::asr {

/// A layer of add_sanm_layer(). With `fused`, Q, K and V are stored as one matrix.
void add_block_rules(Naming& naming, const std::string& stored, const std::string& own, bool fused);

/// FunASR's Transformer adaptor.
void add_funasr_adaptor_rules(Naming& naming, int64_t layers);

/// OSUM's adapter and its language model.
void add_osum_rules(Naming& naming, int64_t layers);

/// Whisper's encoder, both as OpenAI's code has it inside FunASR and as WeNet has it.
void add_whisper_encoder_rules(Naming& naming, int64_t layers);

}  // namespace shardvox::asr
