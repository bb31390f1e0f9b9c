#include "engine/nn/cached_attention.h"

#include "engine/device/device.h"
#include "engine/nn/transfer.h"
#include "kernels/cached_attention.h"

namespace shardvox::nn {
namespace {

enum CacheDimension : std::uint8_t { kLayer, kKeyOrValue, kKvHead, kSlot };
constexpr int64_t kWordsPerSequence = sizeof(kernels::CachedSequence) / sizeof(int64_t);

int64_t row_stride(const at::Tensor& heads) {
  if (!heads.defined()) return 0;
  const bool adjoin = heads.size(1) == 1 || heads.stride(1) == heads.size(2);
  TORCH_CHECK(heads.stride(2) == 1 && adjoin, "a row's heads must adjoin");
  return heads.stride(0);
}

}  // namespace

void KvCache::keep_prompt(int64_t layer, const at::Tensor& k, const at::Tensor& v) {
  if (!slots_.defined()) slots_ = k.new_empty({layers_, 2, k.size(1), capacity_, k.size(2)});
  prompt_rows_ = k.size(0);
  const at::Tensor first_slots = slots_.narrow(kSlot, 0, prompt_rows_).select(kLayer, layer);
  first_slots[0].copy_(k.transpose(0, 1));
  first_slots[1].copy_(v.transpose(0, 1));
}

CachedSequences::CachedSequences(const std::vector<Sequence>& sequences, at::Device device)
    : rows_(std::ssize(sequences)), kv_heads_(sequences.at(0).cache->slots_.size(kKvHead)) {
  std::vector<int64_t> words(rows_ * kWordsPerSequence);
  int64_t own_from = 0;
  for (int64_t row = 0; row < rows_; ++row) {
    const auto& [cache, slots] = sequences[row];
    TORCH_CHECK(slots.empty() || slots.back() < cache->capacity_, "the cache is full");
    const kernels::CachedSequence entry{.cache = cache->slots_.data_ptr(),
                                        .capacity = cache->capacity_,
                                        .shared = cache->prompt_rows_,
                                        .own = std::ssize(slots),
                                        .own_from = own_from};
    std::memcpy(&words[row * kWordsPerSequence], &entry, sizeof(entry));
    words.insert(words.end(), slots.begin(), slots.end());
    own_from += entry.own;
  }
  table_ = upload(at::tensor(words), device);
}

at::Tensor CachedSequences::attend(int64_t layer, const at::Tensor& q, const at::Tensor& k,
                                   const at::Tensor& v) const {
  TORCH_CHECK(q.size(0) == rows_, rows_, " sequences cannot take ", q.size(0), " rows");
  at::Tensor out = q.new_empty({rows_, q.size(1) * q.size(2)});
  const auto* words = table_.const_data_ptr<int64_t>();
  kernels::run(
      kernels::CachedAttention{.q = device::buffer(q),
                               .q_stride = row_stride(q),
                               .k = device::buffer(k),
                               .v = device::buffer(v),
                               .k_stride = row_stride(k),
                               .v_stride = row_stride(v),
                               .out = device::buffer(out),
                               .sequences = reinterpret_cast<const kernels::CachedSequence*>(words),
                               .slots = words + rows_ * kWordsPerSequence,
                               .rows = rows_,
                               .layer = layer,
                               .heads = q.size(1),
                               .kv_heads = kv_heads_,
                               .head_size = q.size(2)},
      device::stream_of(q));
  return out;
}

}  // namespace shardvox::nn
