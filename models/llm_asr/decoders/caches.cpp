#include "models/llm_asr/decoders/caches.h"

namespace shardvox::asr {

at::Tensor self_attention(int64_t layer, const at::Tensor& q, const at::Tensor& k,
                          const at::Tensor& v, const TextInput& text) {
  if (text.caches.read_text) return text.caches.read_text->attend(layer, q, k, v);
  keep_prompts(text.caches.fill_text, layer, k, v, text.packing);
  return nn::attention(q, k, v, text.packing, /*causal=*/true);
}

void keep_prompts(const std::vector<nn::KvCache*>& caches, int64_t layer, const at::Tensor& k,
                  const at::Tensor& v, const nn::Packing& packing) {
  int64_t first = 0;
  for (std::size_t i = 0; i < caches.size(); ++i) {
    const int64_t rows = packing.lengths.at(i);
    caches[i]->keep_prompt(layer, k.narrow(0, first, rows), v.narrow(0, first, rows));
    first += rows;
  }
}

}  // namespace shardvox::asr
