#include "data/augment/effects.h"

#include <kiss_fftr.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <memory>
#include <numbers>
#include <numeric>

#include "data/audio/audio_file.h"

namespace shardvox::data {
namespace {

constexpr double kDecibelsPerDecadeOfPower = 10;
constexpr int64_t kTelephoneTaps = 257;

double power_ratio(double decibels) {
  return std::pow(10, decibels / kDecibelsPerDecadeOfPower);
}

void scale(std::span<float> samples, double factor) {
  for (float& sample : samples) sample *= static_cast<float>(factor);
}

/// The FFT of real signals of one size.
class RealFft {
 public:
  using Spectrum = std::vector<std::complex<float>>;

  explicit RealFft(int64_t least_size)
      : size_(kiss_fftr_next_fast_size_real(static_cast<int>(least_size))),
        forward_(kiss_fftr_alloc(size_, /*inverse_fft=*/0, nullptr, nullptr)),
        inverse_(kiss_fftr_alloc(size_, /*inverse_fft=*/1, nullptr, nullptr)) {
    if (!forward_ || !inverse_) throw std::bad_alloc();
  }

  /// Of the signal padded with zeros.
  Spectrum forward(std::span<const float> signal) const {
    std::vector<float> padded(size_);
    std::ranges::copy(signal, padded.begin());
    Spectrum spectrum(size_ / 2 + 1);
    kiss_fftr(forward_.get(), padded.data(), reinterpret_cast<kiss_fft_cpx*>(spectrum.data()));
    return spectrum;
  }

  std::vector<float> inverse(const Spectrum& spectrum) const {
    std::vector<float> signal(size_);
    kiss_fftri(inverse_.get(), reinterpret_cast<const kiss_fft_cpx*>(spectrum.data()),
               signal.data());
    scale(signal, 1.0 / size_);
    return signal;
  }

 private:
  struct Free {
    void operator()(kiss_fftr_state* plan) const { kiss_fftr_free(plan); }
  };

  int size_;
  std::unique_ptr<kiss_fftr_state, Free> forward_;
  std::unique_ptr<kiss_fftr_state, Free> inverse_;
};

/// Replaces `samples` by their convolution with `filter`, from the index `delay` on.
void convolve(std::span<float> samples, std::span<const float> filter, int64_t delay) {
  const RealFft fft(std::ssize(samples) + std::ssize(filter));
  RealFft::Spectrum product = fft.forward(samples);
  std::ranges::transform(product, fft.forward(filter), product.begin(), std::multiplies{});
  const std::vector<float> whole = fft.inverse(product);
  std::copy_n(whole.begin() + delay, samples.size(), samples.begin());
}

/// A band-pass filter: the difference of two ideal low-pass ones, under a Hamming window.
std::vector<float> telephone_filter() {
  constexpr double kLowestHz = 300;
  constexpr double kHighestHz = 3400;
  constexpr double kHammingMean = 0.54;
  constexpr double kPi = std::numbers::pi;
  constexpr int64_t kReach = kTelephoneTaps / 2;
  const auto low_pass = [](double hertz, double lag) {
    const double cutoff = 2 * hertz / kSampleRate;
    return lag == 0 ? cutoff : std::sin(kPi * cutoff * lag) / (kPi * lag);
  };
  std::vector<float> taps;
  for (int64_t tap = -kReach; tap <= kReach; ++tap) {
    const auto lag = static_cast<double>(tap);
    const double window = kHammingMean + (1 - kHammingMean) * std::cos(kPi * lag / kReach);
    const double band = low_pass(kHighestHz, lag) - low_pass(kLowestHz, lag);
    taps.push_back(static_cast<float>(window * band));
  }
  return taps;
}

}  // namespace

double power(std::span<const float> samples) {
  double energy = 0;
  for (const double sample : samples) energy += sample * sample;
  return energy / static_cast<double>(samples.size());
}

void amplify(std::span<float> samples, double decibels) {
  scale(samples, std::sqrt(power_ratio(decibels)));
}

void add_noise(std::span<float> speech, std::span<const float> noise, double snr_db) {
  const double noise_power = power(noise);
  if (noise_power == 0) return;
  const double factor = std::sqrt(power(speech) / (noise_power * power_ratio(snr_db)));
  for (std::size_t i = 0; i < speech.size(); ++i)
    speech[i] += static_cast<float>(factor * noise[i]);
}

void reverberate(std::span<float> samples, std::span<const float> response) {
  const double dry_power = power(samples);
  const auto peak = std::ranges::max_element(response, {}, [](float x) { return std::abs(x); });
  convolve(samples, response, peak - response.begin());
  const double wet_power = power(samples);
  if (wet_power > 0) scale(samples, std::sqrt(dry_power / wet_power));
}

void pass_telephone_band(std::span<float> samples) {
  static const std::vector<float> filter = telephone_filter();
  convolve(samples, filter, kTelephoneTaps / 2);
}

double loudest_level(std::span<const float> samples) {
  constexpr std::size_t kFrame = kSampleRate / 50;
  double loudest = power_ratio(/*decibels=*/-200);  // so that digital silence has a finite level
  for (std::size_t first = 0; first < samples.size(); first += kFrame) {
    const auto frame = samples.subspan(first, std::min(kFrame, samples.size() - first));
    const double mean =
        std::accumulate(frame.begin(), frame.end(), 0.0) / static_cast<double>(frame.size());
    loudest = std::max(loudest, power(frame) - mean * mean);
  }
  return kDecibelsPerDecadeOfPower * std::log10(loudest);
}

}  // namespace shardvox::data
