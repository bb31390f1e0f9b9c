#include "data/audio/audio_file.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/arrow/plugin.h"
#include "data/audio/commands.h"
#include "data/audio/ffmpeg.h"
#include "data/audio/joined_files.h"
#include "data/audio/mp3.h"
#include "engine/base/error.h"
#include "engine/base/log.h"

namespace shardvox::data {
namespace {

constexpr double kOvershootSeconds = 0.5;  // as in Kaldi
constexpr double kRoundingSeconds = 0.05;

class Resampler {
 public:
  explicit Resampler(double rate) : ratio_(kSampleRate / rate) {
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    if (rate == kSampleRate) return;
    handle_.reset(soxr_create(rate, kSampleRate, 1, nullptr, nullptr, &quality, nullptr));
    if (!handle_) throw std::bad_alloc();
  }

  /// Appends to `out`. An empty `in` ends the stream.
  void add(std::span<const float> in, std::vector<float>& out) {
    if (!handle_) {
      out.insert(out.end(), in.begin(), in.end());
      return;
    }
    const auto room = static_cast<std::size_t>(static_cast<double>(in.size()) * ratio_ +
                                               soxr_delay(handle_.get())) +
                      64;
    const std::size_t before = out.size();
    std::size_t made = 0;
    out.resize(before + room);
    soxr_process(handle_.get(), in.empty() ? nullptr : in.data(), in.size(), nullptr, &out[before],
                 room, &made);
    out.resize(before + made);
  }

 private:
  double ratio_;
  std::unique_ptr<soxr, void (*)(soxr_t)> handle_{nullptr, soxr_delete};
};

class Sound {
 public:
  Sound(const AudioReader& reader, const AudioSource& source) : reader_(reader), source_(source) {
    if (source.command) copy_ = run_command(reader, source.path);
    path_ = source.command ? copy_ : fs::path(source.path);
    if (source.in_row_group()) {
      row_group_ = reader.row_groups->get(path_, source.row_group, source.column);
      bytes_.emplace(row_group_->cell(source.row, source.column));
    } else {
      bytes_.emplace(path_, source.offset, source.bytes);
    }
    if (is_joined_wav(*bytes_)) refuse("it is several WAV files in one; join them with sox");
    if (!open() || would_miss_audio()) open_converted();
    if (info_.frames <= 0) refuse_content("it holds no audio");
    if (info_.frames == SF_COUNT_MAX)
      refuse("its header gives no length. Convert it to WAV or FLAC again");
    if (info_.samplerate < 1000 || info_.samplerate > 768'000)
      refuse(fmt::format("its sample rate is {}", info_.samplerate));
    if (source.channel >= info_.channels)
      refuse(
          fmt::format("it has no channel {}; its {} count from 0", source.channel, info_.channels));
  }

  int64_t rate() const { return info_.samplerate; }

  AudioFacts facts() {
    place_segment();
    const double samples = static_cast<double>(frames_) * kSampleRate / played_rate();
    return {std::max<int64_t>(1, std::llround(samples)), info_.samplerate, info_.channels,
            was_cut_already()};
  }

  std::vector<float> read() {
    const int64_t length = facts().samples;
    if (first_ > 0 && sf_seek(handle_.get(), first_, SEEK_SET) != first_)
      refuse_content("it is truncated or damaged before the segment");
    std::vector<float> samples;
    samples.reserve(std::min(length, 60 * kSampleRate) + 4096);  // a header may lie
    Resampler resampler(played_rate());
    std::vector<float> block(1 << 15);
    int64_t count = 0;
    while (count < frames_) {
      const int64_t got =
          sf_readf_float(handle_.get(), block.data(),
                         std::min(frames_ - count, std::ssize(block) / info_.channels));
      if (got <= 0) break;
      count += got;
      resampler.add(to_mono(block, got), samples);
    }
    bytes_->rethrow();
    // An MP3 file's length is an estimate, which may be a few frames of the codec too long.
    const bool estimated = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG;
    if (count < frames_ - (estimated ? info_.samplerate / 10 : 0)) {
      if (!reader_.salvages || is_converted_)
        refuse_content(
            fmt::format("it is truncated or damaged after {} of {} samples", count, frames_));
      open_converted();  // ffmpeg goes on past damage
      is_salvaged_ = true;
      return read();
    }
    if (is_salvaged_)
      log::warn("{} is cut short or damaged, so only the {:.2f} s that can be read are used",
                source_.path, seconds());
    resampler.add({}, samples);
    samples.resize(length);
    return samples;
  }

 private:
  double played_rate() const { return info_.samplerate * source_.speed; }
  double seconds() const { return static_cast<double>(info_.frames) / info_.samplerate; }

  /// Whether libsndfile, which has opened the file, would not read it to its end.
  bool would_miss_audio() {
    const int container = info_.format & SF_FORMAT_TYPEMASK;
    const bool is_mp3 = (info_.format & SF_FORMAT_SUBMASK) == SF_FORMAT_MPEG_LAYER_III;
    if (is_mp3 && container != SF_FORMAT_MPEG) return true;
    if (is_mp3) return !parts_of_joined_mp3(*bytes_).empty() || mp3_length_is_unknown(*bytes_);
    // All pages are visited, which is too slow for each segment of a long recording.
    const bool reaches_the_end = source_.end < 0 || source_.end >= seconds() - kRoundingSeconds;
    return container == SF_FORMAT_OGG && reaches_the_end && is_chained_ogg(*bytes_);
  }

  void open_converted() {
    constexpr int64_t kPointerBytes = 32;
    refuse_lfs_pointer(path_, bytes_->text(0, kPointerBytes));
    const ConvertedAudio converted = convert_with_ffmpeg(reader_, path_, source_, *bytes_);
    copy_ = converted.flac;
    is_converted_ = true;
    is_salvaged_ = converted.is_salvaged;
    handle_.reset();  // it reads through `bytes_`
    bytes_.emplace(copy_, 0, -1);
    if (!open()) refuse_content("its header is damaged");
  }

  bool open() {
    // Some recorders count a last buffer that they never write.
    constexpr double kMostUnwrittenSeconds = 0.1;
    constexpr double kMostUnwrittenShare = 0.1;
    const double lacking = bytes_->mend_header();
    info_ = {};
    handle_.reset(bytes_->open(info_));
    bytes_->rethrow();
    const bool is_nearly_whole = handle_ && lacking <= kMostUnwrittenShare &&
                                 seconds() * lacking / (1 - lacking) <= kMostUnwrittenSeconds;
    is_salvaged_ = is_salvaged_ || (lacking > 0 && !is_nearly_whole);
    if (is_salvaged_ && !reader_.salvages)
      refuse_content("it is truncated: it is shorter than its header says");
    return handle_ != nullptr;
  }

  /// Corpora of clips often keep the times that each had in its recording.
  bool was_cut_already() const {
    return source_.start > 0 && source_.end > seconds() + kRoundingSeconds &&
           std::abs(source_.end - source_.start - seconds()) <= kRoundingSeconds;
  }

  std::string advice_on_times() const {
    constexpr double kMillisecondsPerSecond = 1000;
    constexpr double kShortestSegmentSeconds = 0.1;
    const auto makes_sense_as = [&](double per_second) {
      const double start = source_.start / per_second;
      const double end = source_.end < 0 ? seconds() : source_.end / per_second;
      return end - start >= kShortestSegmentSeconds && end <= seconds() + kOvershootSeconds;
    };
    if (makes_sense_as(kMillisecondsPerSecond))
      return ". If the times are milliseconds or samples, say which with data.time_unit";
    if (makes_sense_as(info_.samplerate))
      return ". The times look like samples; if so, set data.time_unit=samples";
    return ". If the audio is cut already, list the times' columns in data.ignore_columns";
  }

  void place_segment() {
    const double rate = info_.samplerate;
    const double length = seconds();
    if (was_cut_already() && length <= kMaxAudioSeconds) {
      frames_ = info_.frames;
      return;
    }
    // A duration written for the whole file has been rounded.
    const bool to_the_end =
        source_.end < 0 || (source_.start == 0 && source_.end >= length - kRoundingSeconds);
    if (source_.end > length + kOvershootSeconds || source_.start >= length)
      refuse(fmt::format("it lasts {:.2f} s, and the utterance runs from {} to {} s{}", length,
                         source_.start, source_.end, advice_on_times()));
    const double end = to_the_end ? length : std::min(length, source_.end);
    if (end - source_.start > kMaxAudioSeconds)
      refuse(fmt::format("it lasts {:.0f} s, and the limit is {} s; list segments of it",
                         end - source_.start, kMaxAudioSeconds));
    first_ = std::llround(source_.start * rate);
    frames_ = std::min<int64_t>(info_.frames, std::llround(end * rate)) - first_;
    if (frames_ <= 0) refuse("the segment holds no audio");
  }

  std::span<const float> to_mono(std::vector<float>& block, int64_t frames) const {
    const int64_t channels = info_.channels;
    for (int64_t frame = 0; frame < frames && channels > 1; ++frame) {
      const auto first = block.begin() + frame * channels;
      block[frame] = source_.channel >= 0 ? first[source_.channel]
                                          : std::accumulate(first, first + channels, 0.0F) /
                                                static_cast<float>(channels);
    }
    const auto mono = std::span(block).first(frames);
    if (!std::ranges::all_of(mono, [](float x) { return std::isfinite(x); }))
      refuse("it holds NaN or infinite samples");
    return mono;
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    throw InputError("cannot read the audio in {}: {}", source_.path, reason);
  }

  /// For a fault in the bytes, which may be those of our own copy.
  [[noreturn]] void refuse_content(std::string_view reason) const {
    if (copy_.empty()) refuse(reason);
    throw InputError(
        "cannot read {}, the converted copy of {}: {}. Remove the copy, and it is made again",
        copy_.string(), source_.path, reason);
  }

  const AudioReader& reader_;
  const AudioSource& source_;
  fs::path path_;  ///< of the original's bytes
  fs::path copy_;  ///< what a command or ffmpeg made of it, if that is what is read
  bool is_converted_ = false;
  bool is_salvaged_ = false;
  std::shared_ptr<const RowGroup> row_group_;
  std::optional<ByteRange> bytes_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> handle_{nullptr, sf_close};
  int64_t first_ = 0;
  int64_t frames_ = 0;
};

/// Opening a pipe would wait for ever.
void require_regular_file(const AudioSource& source) {
  std::error_code error;
  if (!source.command && fs::exists(source.path, error) && !fs::is_regular_file(source.path, error))
    throw InputError("cannot read the audio in {}: it is not a regular file", source.path);
}

}  // namespace

AudioFacts AudioReader::measure(const AudioSource& source) const {
  require_regular_file(source);
  return Sound(*this, source).facts();
}

int64_t AudioReader::sample_rate(const AudioSource& source) const {
  require_regular_file(source);
  AudioSource none_of_it = source;  // so that no length is refused
  none_of_it.start = 0;
  none_of_it.end = 0;
  return Sound(*this, none_of_it).rate();
}

std::vector<float> AudioReader::read(const AudioSource& source) const {
  return Sound(*this, source).read();
}

std::vector<float> AudioReader::read_piece(AudioSource source, int64_t first, int64_t count) const {
  // The times of a clip that is cut already are not those of its file.
  if (source.start > 0 && measure(source).was_cut_already) source.start = 0;
  source.start += source.speed * static_cast<double>(first) / kSampleRate;
  source.end = source.start + source.speed * static_cast<double>(count) / kSampleRate;
  return read(source);
}

std::vector<float> change_speed(const std::vector<float>& samples, double speed) {
  std::vector<float> changed;
  Resampler resampler(kSampleRate * speed);
  resampler.add(samples, changed);
  resampler.add({}, changed);
  changed.resize(samples_at_speed(std::ssize(samples), speed));
  return changed;
}

int64_t samples_at_speed(int64_t samples, double speed) {
  return std::max<int64_t>(1, std::llround(static_cast<double>(samples) / speed));
}

}  // namespace shardvox::data
