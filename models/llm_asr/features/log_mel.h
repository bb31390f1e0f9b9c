#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "engine/base/json.h"

namespace shardvox::asr {

/// [windows, points / 2 + 1], for windows that are padded with zeros to `points`.
at::Tensor power_spectrum(at::Tensor windows, int64_t points);

/// fp32 [frequencies, bins], for LogMel's window.
at::Tensor slaney_filters(int64_t bins);

/// Whisper's features: 25 ms windows every 10 ms on a Slaney mel scale, in a range of 80 dB.
class LogMel {
 public:
  static constexpr int64_t kWindow = 400;
  static constexpr int64_t kHop = 160;

  /// Throws InputError if a preprocessor's `config` asks for other features than these.
  LogMel(int64_t bins, const JsonObject& config);

  /// Frames for this many samples. A clip shorter than one window is padded to it.
  static int64_t frames(int64_t samples) { return std::max(samples, kWindow) / kHop; }

  /// fp32 [frames, bins] on `device`, after padding with silence to at least `length` samples.
  at::Tensor operator()(std::vector<float> samples, int64_t length, at::Device device) const;

 private:
  at::Tensor window_;
  at::Tensor filters_;  ///< [frequencies, bins]
};

}  // namespace shardvox::asr
