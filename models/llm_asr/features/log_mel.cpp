#include "models/llm_asr/features/log_mel.h"

#include <cmath>

#include "data/audio/audio_file.h"
#include "engine/nn/transfer.h"

namespace shardvox::asr {
namespace {

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
constexpr double kKneeHertz = 1000;
constexpr double kKneeMels = 15;
constexpr double kRatioAboveKnee = 6.4;  // in frequency, over the next kMelsAboveKnee
constexpr double kMelsAboveKnee = 27;
constexpr double kNyquist = data::kSampleRate / 2.0;

// Whisper keeps the loudest 8 decades of power, and maps a decade to a quarter, with 1 at 0 dB.
constexpr double kSilence = 1e-10;
constexpr double kDecadesKept = 8;
constexpr double kDecadesPerUnit = 4;

constexpr int64_t kWindowsPerFftPlan = 256;

}  // namespace

at::Tensor slaney_filters(int64_t bins) {
  const double log_step = std::log(kRatioAboveKnee) / kMelsAboveKnee;
  const at::Tensor mels = at::linspace(0, kKneeMels + std::log(kNyquist / kKneeHertz) / log_step,
                                       bins + 2, at::kDouble);
  const at::Tensor edges = at::where(mels < kKneeMels, mels * (kKneeHertz / kKneeMels),
                                     ((mels - kKneeMels) * log_step).exp() * kKneeHertz);
  const at::Tensor hertz =
      at::linspace(0, kNyquist, LogMel::kWindow / 2 + 1, at::kDouble).unsqueeze(1);
  const at::Tensor low = edges.narrow(0, 0, bins);
  const at::Tensor centre = edges.narrow(0, 1, bins);
  const at::Tensor high = edges.narrow(0, 2, bins);
  const at::Tensor triangles =
      at::minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clamp_min(0);
  return (triangles * 2 / (high - low)).to(at::kFloat);
}

at::Tensor power_spectrum(at::Tensor windows, int64_t points) {
  const int64_t count = windows.size(0);
  // cuFFT makes a plan for each number of windows, so there should be few such numbers.
  if (windows.is_cuda()) {
    const int64_t padding = (kWindowsPerFftPlan - count % kWindowsPerFftPlan) % kWindowsPerFftPlan;
    windows = at::constant_pad_nd(windows, {0, 0, 0, padding});
  }
  const at::Tensor spectrum =
      at::view_as_real(at::fft_rfft(windows, points)).narrow(0, 0, count).square_();
  return spectrum.select(2, 0) + spectrum.select(2, 1);
}

LogMel::LogMel(int64_t bins, const JsonObject& config)
    : window_(at::hann_window(kWindow)), filters_(slaney_filters(bins)) {
  config.expect("feature_size", bins);
  config.expect("sampling_rate", data::kSampleRate);
  config.expect("n_fft", kWindow);
  config.expect("hop_length", kHop);
  config.expect("dither", 0);
  config.expect("padding_value", 0);
}

at::Tensor LogMel::operator()(std::vector<float> samples, int64_t length, at::Device device) const {
  const int64_t own = std::ssize(samples);
  const int64_t padded = std::max({own, length, kWindow});
  // Windows that hold only padding are silence, and need no transform.
  samples.resize(std::min(padded, own + 2 * kWindow));
  const at::Tensor signal = at::reflection_pad1d(
      nn::upload(at::from_blob(samples.data(), {1, std::ssize(samples)}), device),
      {kWindow / 2, kWindow / 2})[0];
  const at::Tensor windows =
      signal.unfold(0, kWindow, kHop).narrow(0, 0, frames(std::ssize(samples)));
  const at::Tensor power = power_spectrum(windows * nn::upload(window_, device), kWindow);
  at::Tensor mel = at::constant_pad_nd(at::mm(power, nn::upload(filters_, device)),
                                       {0, 0, 0, frames(padded) - windows.size(0)});
  mel.clamp_min_(kSilence).log10_();
  mel.clamp_min_(mel.max() - kDecadesKept);
  return mel.add_(kDecadesPerUnit).div_(kDecadesPerUnit);
}

}  // namespace shardvox::asr
