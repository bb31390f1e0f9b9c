#pragma once

#include <ATen/ATen.h>

#include <vector>

namespace shardvox::asr {

/// Kaldi's filterbank features, with Hamming windows of 25 ms every 10 ms and no dither.
class Fbank {
 public:
  static constexpr int64_t kWindow = 400;
  static constexpr int64_t kHop = 160;

  explicit Fbank(int64_t bins);

  /// A clip shorter than one window is padded to it.
  static int64_t frames(int64_t samples) {
    return 1 + (std::max(samples, kWindow) - kWindow) / kHop;
  }

  /// fp32 [frames, bins] on `device`, of the samples times `gain`.
  at::Tensor operator()(std::vector<float> samples, double gain, at::Device device) const;

 private:
  at::Tensor window_;
  at::Tensor filters_;  ///< [frequencies, bins]
};

}  // namespace shardvox::asr
