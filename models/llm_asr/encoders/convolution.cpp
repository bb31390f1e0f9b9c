#include "models/llm_asr/encoders/convolution.h"

#include "engine/nn/product.h"
#include "engine/nn/transfer.h"

namespace shardvox::asr {

std::vector<int64_t> Conv1d::outputs(std::vector<int64_t> lengths) const {
  for (int64_t& length : lengths) length = outputs(length);
  return lengths;
}

at::Tensor Conv1d::patches(const at::Tensor& x, const std::vector<int64_t>& lengths) const {
  nn::Tensors parts = x.split_with_sizes(lengths);
  for (at::Tensor& part : parts) {
    if (before + after > 0) part = at::constant_pad_nd(part, {0, 0, before, after});
    part = part.unfold(0, taps, stride);
  }
  return at::cat(parts).flatten(1);
}

at::Tensor convolve_each(const at::Tensor& x, const at::Tensor& kernel,
                         const std::vector<int64_t>& lengths, int64_t rows_behind) {
  // The sequences are convolved as one, with zeros between them. One gather each way does that
  // in the same few launches for any number of sequences.
  const int64_t reach = kernel.size(2) - 1;
  std::vector<int64_t> rows;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    for (int64_t row = 0; row < length; ++row) rows.push_back(start + row);
    start += length + reach;
  }
  // cuDNN and oneDNN make a plan for each length, so there should be few lengths.
  constexpr int64_t kRowsPerPlan = 256;
  const int64_t spaced_rows = (start + kRowsPerPlan - 1) / kRowsPerPlan * kRowsPerPlan;
  const at::Tensor indices = nn::upload(at::tensor(rows), x.device());
  const at::ScalarType wide = nn::product_type(x);
  const at::Tensor spaced =
      x.new_zeros({spaced_rows, x.size(1)}).index_copy_(0, indices + rows_behind, x).to(wide);
  const int64_t groups = x.size(1) / kernel.size(1);
  const at::Tensor convolved =
      at::conv1d(spaced.t().unsqueeze(0), kernel.to(wide), {}, 1, at::IntArrayRef{0}, 1, groups);
  return convolved.squeeze(0).t().index_select(0, indices).to(x.scalar_type());
}

}  // namespace shardvox::asr
