// A decoder layer's attention, which in decoding fills or reads the batch's caches.
#pragma once

#include "models/llm_asr/batch.h"

namespace shardvox::asr {

/// Causal, within each sequence of the text. Shapes are nn::attention's.
at::Tensor self_attention(int64_t layer, const at::Tensor& q, const at::Tensor& k,
                          const at::Tensor& v, const TextInput& text);

/// Gives each of `caches`, if there are any, its sequence's rows of `k` and `v`.
void keep_prompts(const std::vector<nn::KvCache*>& caches, int64_t layer, const at::Tensor& k,
                  const at::Tensor& v, const nn::Packing& packing);

}  // namespace shardvox::asr
