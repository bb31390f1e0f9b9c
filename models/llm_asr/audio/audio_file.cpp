#include "models/llm_asr/audio/audio_file.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "engine/base/error.h"

namespace shardvox::asr {
namespace {

class Sound {
 public:
  explicit Sound(const fs::path& path) : file_(path, File::Mode::read) {
    static std::mutex opening;  // libsndfile keeps the cause of a failed open in a global
    const std::scoped_lock lock(opening);
    handle_.reset(sf_open_fd(file_.descriptor(), SFM_READ, &info_, SF_FALSE));
    if (!handle_) refuse(fmt::format("{} Convert it to WAV or FLAC", sf_strerror(nullptr)));
    if (info_.frames <= 0) refuse("it holds no audio");
    if (info_.frames == SF_COUNT_MAX)
      refuse("its header gives no length. Convert it to WAV or FLAC again");
  }

  int64_t samples() const {
    return std::max<int64_t>(
        1, std::llround(static_cast<double>(info_.frames) * kSampleRate / info_.samplerate));
  }

  std::vector<float> read() {
    std::vector<float> mono = read_mono();
    if (!std::ranges::all_of(mono, [](float x) { return std::isfinite(x); }))
      refuse("it holds NaN or infinite samples");
    if (info_.samplerate == kSampleRate) {
      mono.resize(samples());
      return mono;
    }
    std::vector<float> resampled(samples());
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    const soxr_error_t error =
        soxr_oneshot(info_.samplerate, kSampleRate, 1, mono.data(), mono.size(), nullptr,
                     resampled.data(), resampled.size(), nullptr, nullptr, &quality, nullptr);
    if (error != nullptr) refuse(error);
    return resampled;
  }

 private:
  std::vector<float> read_mono() {
    const int64_t channels = info_.channels;
    std::vector<float> frames(info_.frames * channels);
    const sf_count_t count = sf_readf_float(handle_.get(), frames.data(), info_.frames);
    // An MP3 file's length is an estimate, which may be a few frames of the codec too long.
    const bool estimated = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG;
    if (count < info_.frames - (estimated ? info_.samplerate / 10 : 0)) {
      refuse(fmt::format("it is truncated or damaged after {} of {} samples", count, info_.frames));
    }
    for (int64_t frame = 0; frame < count && channels > 1; ++frame) {
      const auto first = frames.begin() + frame * channels;
      frames[frame] = std::accumulate(first, first + channels, 0.0F) / static_cast<float>(channels);
    }
    frames.resize(count);
    return frames;
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    throw InputError("cannot read the audio in {}: {}", file_.path().string(), reason);
  }

  File file_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> handle_{nullptr, sf_close};
};

}  // namespace

int64_t count_samples(const fs::path& path) {
  return Sound(path).samples();
}

std::vector<float> read_audio(const fs::path& path) {
  return Sound(path).read();
}

}  // namespace shardvox::asr
