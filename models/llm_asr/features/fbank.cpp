#include "models/llm_asr/features/fbank.h"

#include "data/audio/audio_file.h"
#include "engine/nn/transfer.h"
#include "models/llm_asr/features/log_mel.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kPoints = 512;
constexpr double kLowestHertz = 20;
constexpr double kPreEmphasis = 0.97;

/// Kaldi's mel scale: 1127 ln(1 + f / 700).
at::Tensor mels(const at::Tensor& hertz) {
  constexpr double kScale = 1127;
  constexpr double kBreakHertz = 700;
  return kScale * (hertz / kBreakHertz).log1p();
}

/// Triangles on the mel scale itself, with a peak of 1.
at::Tensor mel_filters(int64_t bins) {
  const at::Tensor ends = mels(at::tensor({kLowestHertz, data::kSampleRate / 2.0}, at::kDouble));
  const at::Tensor step = (ends[1] - ends[0]) / (bins + 1);
  const at::Tensor positions =
      (mels(at::linspace(0, data::kSampleRate / 2.0, kPoints / 2 + 1, at::kDouble)) - ends[0]) /
      step;
  return (1 - (positions.unsqueeze(1) - at::arange(1, bins + 1, at::kDouble)).abs())
      .clamp_min(0)
      .to(at::kFloat);
}

}  // namespace

Fbank::Fbank(int64_t bins)
    : window_(at::hamming_window(kWindow, /*periodic=*/false)), filters_(mel_filters(bins)) {}

at::Tensor Fbank::operator()(std::vector<float> samples, double gain, at::Device device) const {
  samples.resize(std::max(std::ssize(samples), kWindow));
  const at::Tensor signal =
      nn::upload(at::from_blob(samples.data(), {std::ssize(samples)}), device) * gain;
  at::Tensor frames = signal.unfold(0, kWindow, kHop);
  frames = frames - frames.mean(1, /*keepdim=*/true);
  const at::Tensor previous =
      at::cat({frames.narrow(1, 0, 1), frames.narrow(1, 0, kWindow - 1)}, 1);
  frames = frames - kPreEmphasis * previous;
  const at::Tensor power = power_spectrum(frames * nn::upload(window_, device), kPoints);
  const at::Tensor energies = at::mm(power, nn::upload(filters_, device));
  return energies.clamp_min_(std::numeric_limits<float>::epsilon()).log_();
}

}  // namespace shardvox::asr
