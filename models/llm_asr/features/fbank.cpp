#include "models/llm_asr/features/fbank.h"

#include "engine/nn/transfer.h"
#include "data/audio/audio_file.h"
#include "models/llm_asr/features/log_mel.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kPoints = 512;
constexpr double kLowestHertz = 20;
constexpr double kEmphasis = 0.97;

/// Triangles on the mel scale itself, with a peak of 1.
at::Tensor mel_filters(int64_t bins) {
  const auto mels = [](const at::Tensor& hertz) { return 1127 * (hertz / 700).log1p(); };
  const at::Tensor ends = mels(at::tensor({kLowestHertz, data::kSampleRate / 2.0}, at::kDouble));
  const at::Tensor step = (ends[1] - ends[0]) / (bins + 1);
  const at::Tensor places =
      (mels(at::linspace(0, data::kSampleRate / 2.0, kPoints / 2 + 1, at::kDouble)) - ends[0]) / step;
  return (1 - (places.unsqueeze(1) - at::arange(1, bins + 1, at::kDouble)).abs())
      .clamp_min(0)
      .to(at::kFloat);
}

}  // namespace

Fbank::Fbank(int64_t bins)
    : window_(at::hamming_window(kWindow, /*periodic=*/false)), filters_(mel_filters(bins)) {}

at::Tensor Fbank::operator()(std::vector<float> samples, double gain, at::Device device) const {
  samples.resize(std::max(std::ssize(samples), kWindow));
  at::Tensor windows =
      (nn::upload(at::from_blob(samples.data(), {std::ssize(samples)}), device) * gain)
          .unfold(0, kWindow, kHop);
  windows = windows - windows.mean(1, /*keepdim=*/true);
  windows = windows -
            kEmphasis * at::cat({windows.narrow(1, 0, 1), windows.narrow(1, 0, kWindow - 1)}, 1);
  return at::mm(power_spectrum(windows * nn::upload(window_, device), kPoints),
                nn::upload(filters_, device))
      .clamp_min_(std::numeric_limits<float>::epsilon())
      .log_();
}

}  // namespace shardvox::asr
