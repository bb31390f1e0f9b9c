#include "models/llm_asr/decoders/kv_cache.h"

#include <numeric>
#include "engine/nn/product.h"
#include "engine/nn/transfer.h"

namespace shardvox::asr {

at::Tensor KvCache::start(const at::Tensor& packed, const nn::Packing& packing) const {
  // Zeros, since masking does not hide a NaN.
  at::Tensor kept =
      at::zeros({std::ssize(packing.lengths), packed.size(1), capacity_, packed.size(2)},
                packed.options().dtype(nn::product_type(packed)));
  const nn::Tensors sequences = packed.split_with_sizes(packing.lengths);
  for (int64_t i = 0; i < std::ssize(sequences); ++i)
    kept[i].narrow(1, 0, packing.lengths[i]).copy_(sequences[i].transpose(0, 1));
  return kept;
}

at::Tensor KvCache::attend(int64_t layer, const at::Tensor& q, const at::Tensor& k,
                           const at::Tensor& v, const nn::Packing& packing) {
  if (layer == std::ssize(layers_)) {
    layers_.push_back({start(k, packing), start(v, packing)});
    return nn::attention(q, k, v, packing, /*causal=*/true);
  }
  const at::ScalarType wide = nn::product_type(q);
  const auto extended = [&](const at::Tensor& kept, const at::Tensor& row) {
    kept.transpose(1, 2).index_put_({sequences_, positions_}, nn::cast(row, wide));
    return kept.narrow(2, 0, visible_.size(3));
  };
  // The heads that share a key head take the place of a sequence of queries.
  const at::Tensor queries = nn::cast(q, wide).unflatten(1, {k.size(1), -1});
  const at::Tensor out = at::scaled_dot_product_attention(
      queries, extended(layers_[layer].keys, k), extended(layers_[layer].values, v), visible_);
  return nn::cast(out.flatten(1), q.scalar_type());
}

void KvCache::keep_audio(const at::Tensor& k, const at::Tensor& v, const nn::Packing& packing) {
  // A CPU attends in fp32, and would otherwise widen them for every token.
  const at::ScalarType type = k.is_cpu() ? at::kFloat : k.scalar_type();
  audio_.push_back({nn::cast(k, type), nn::cast(v, type)});
  audio_packing_ = packing;
  utterances_.resize(packing.lengths.size());
  std::iota(utterances_.begin(), utterances_.end(), 0);
}

at::Tensor KvCache::attend_to_audio(int64_t layer, const at::Tensor& q) const {
  const auto& [keys, values] = audio_.at(layer);
  const at::Tensor out = nn::attention(nn::cast(q, keys.scalar_type()), keys, values, beams_,
                                       audio_packing_, /*causal=*/false);
  return nn::cast(out, q.scalar_type());
}

void KvCache::begin_step(const std::vector<int64_t>& positions, at::Device device) {
  positions_ = nn::upload(at::tensor(positions), device);
  sequences_ = at::arange(std::ssize(positions), positions_.options());
  visible_ = at::arange(std::ranges::max(positions) + 1, positions_.options()) <=
             positions_.view({-1, 1, 1, 1});
  if (audio_.empty()) return;
  std::vector<int64_t> beams(audio_packing_.lengths.size());
  for (const int64_t utterance : utterances_) beams[utterance] += 1;
  beams_ = {beams, device};
}

void KvCache::keep(const std::vector<int64_t>& sequences) {
  const at::Tensor index = at::tensor(sequences).to(layers_.front().keys.device());
  for (Layer& layer : layers_)
    layer = {layer.keys.index_select(0, index), layer.values.index_select(0, index)};
  if (audio_.empty()) return;
  std::vector<int64_t> kept;
  kept.reserve(sequences.size());
  for (const int64_t sequence : sequences) kept.push_back(utterances_[sequence]);
  utterances_ = std::move(kept);
}

}  // namespace shardvox::asr
