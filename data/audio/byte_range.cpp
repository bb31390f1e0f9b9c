#include "data/audio/byte_range.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <utility>

namespace shardvox::data {
namespace {

constexpr int64_t kHeaderWindow = 1024;
constexpr int64_t kWindow = 1 << 16;
constexpr int64_t kSphereHeaderBytes = 1024;

// A RIFF chunk starts with two fields, its name and its length.
constexpr int64_t kFieldBytes = 4;
constexpr int64_t kChunkHeaderBytes = 2 * kFieldBytes;
constexpr int64_t kRiffHeaderBytes = 3 * kFieldBytes;
constexpr int kMostChunks = 256;
/// sox, arecord and ffmpeg each write their own number above this when they cannot know.
constexpr int64_t kUnknownLength = 0x7FFF0000;

int64_t little_endian(std::string_view bytes) {
  std::uint32_t value = 0;
  std::memcpy(&value, bytes.data(), std::min(sizeof value, bytes.size()));
  return value;
}

/// The bytes of audio that a header states, and those that follow it.
struct AudioBytes {
  double stated = 0;
  int64_t present = 0;
};

AudioBytes audio_bytes_of_aiff(ByteRange& bytes) {
  constexpr int64_t kUnknownAiffLength = 0x7F000000;  // as sox writes to a pipe
  int64_t at = kRiffHeaderBytes;
  for (int chunks = 0; chunks < kMostChunks && at + kChunkHeaderBytes <= bytes.size(); ++chunks) {
    std::string big_endian = bytes.text(at + kFieldBytes, kFieldBytes);
    std::ranges::reverse(big_endian);
    const int64_t length = little_endian(big_endian);
    if (bytes.text(at, kFieldBytes) == "SSND" && length < kUnknownAiffLength)
      return {static_cast<double>(length), bytes.size() - at - kChunkHeaderBytes};
    at += kChunkHeaderBytes + length + length % 2;
  }
  return {};
}

/// RF64 states it in 64 bits, in its first chunk. It is 0 or negative if it was written to a pipe.
double rf64_audio_bytes(ByteRange& bytes) {
  constexpr int64_t kLengthAt = kRiffHeaderBytes + kChunkHeaderBytes + sizeof(int64_t);
  int64_t length = 0;
  const std::string field = bytes.text(kLengthAt, sizeof length);
  std::memcpy(&length, field.data(), field.size());
  return static_cast<double>(length);
}

double sphere_field(const std::string& header, const std::string& name) {
  const std::string lead = name + " -i ";
  const std::size_t at = header.find(lead);
  return at == std::string::npos ? 0 : std::strtod(&header[at + lead.size()], nullptr);
}

}  // namespace

ByteRange::ByteRange(const fs::path& path, int64_t offset, int64_t bytes)
    : file_(std::in_place, path, File::Mode::read),
      offset_(offset),
      size_(bytes < 0 ? file_->size() : bytes) {}

int64_t ByteRange::read(int64_t at, std::span<char> to) {
  const int64_t count = at < 0 ? 0 : std::clamp<int64_t>(size_ - at, 0, std::ssize(to));
  if (!file_ && count > 0) memory_.copy(to.data(), count, at);
  for (int64_t done = 0; file_ && done < count;) {
    const int64_t next = at + done;
    if (next < window_start_ || next >= window_start_ + std::ssize(window_)) {
      const bool goes_on = !window_.empty() && next == window_start_ + std::ssize(window_);
      window_.resize(std::min(goes_on ? kWindow : kHeaderWindow, size_ - next));
      window_start_ = next;
      file_->read_at(offset_ + next, std::as_writable_bytes(std::span(window_)));
    }
    done += static_cast<int64_t>(window_.copy(&to[done], count - done, next - window_start_));
  }
  if (length_field_ < 0) return count;
  const int64_t true_length = size_ - length_field_ - kFieldBytes;
  for (int64_t byte = 0; byte < kFieldBytes; ++byte) {
    const int64_t position = length_field_ + byte - at;
    if (position >= 0 && position < count)
      to[position] = static_cast<char>(true_length >> (CHAR_BIT * byte));
  }
  return count;
}

std::string ByteRange::text(int64_t at, int64_t count) {
  std::string bytes(count, '\0');
  bytes.resize(read(at, bytes));
  return bytes;
}

double ByteRange::mend_header() {
  const auto lacking = [](double stated, int64_t present) {
    return stated > 0 ? std::max(0.0, 1 - static_cast<double>(present) / stated) : 0;
  };
  const std::string head = text(0, kHeaderWindow);
  if (head.starts_with("NIST_1A") && head.find("shorten") == std::string::npos) {
    const double stated_bytes = sphere_field(head, "sample_count") *
                                sphere_field(head, "channel_count") *
                                sphere_field(head, "sample_n_bytes");
    return lacking(stated_bytes, size_ - kSphereHeaderBytes);
  }
  if (head.starts_with("FORM")) {
    const AudioBytes audio = audio_bytes_of_aiff(*this);
    return lacking(audio.stated, audio.present);
  }
  const bool is_rf64 = head.starts_with("RF64");
  if (!is_rf64 && !head.starts_with("RIFF")) return 0;

  int64_t at = kRiffHeaderBytes;
  for (int chunks = 0; chunks < kMostChunks && at + kChunkHeaderBytes <= size_; ++chunks) {
    const std::string name = text(at, kFieldBytes);
    const int64_t length = little_endian(text(at + kFieldBytes, kFieldBytes));
    if (name == "data") {
      const int64_t present = size_ - at - kChunkHeaderBytes;
      if (is_rf64) return lacking(rf64_audio_bytes(*this), present);
      const bool overruns = length > present;
      const bool was_piped = length == 0 || (overruns && length >= kUnknownLength);
      if (was_piped) length_field_ = at + kFieldBytes;
      return was_piped ? 0 : lacking(static_cast<double>(length), present);
    }
    at += kChunkHeaderBytes + length + length % 2;  // chunks start at even offsets
  }
  return 0;
}

int64_t ByteRange::read_next(void* to, int64_t count) {
  try {
    const int64_t got = read(position_, {static_cast<char*>(to), static_cast<std::size_t>(count)});
    position_ += got;
    return got;
  } catch (...) {
    failure_ = std::current_exception();
    return 0;
  }
}

int64_t ByteRange::seek(int64_t offset, int whence) {
  constexpr int64_t kFar = int64_t{1} << 60;  // a damaged header must not overflow the sum
  int64_t origin = 0;
  if (whence == SEEK_CUR) origin = position_;
  if (whence == SEEK_END) origin = size_;
  position_ = std::clamp<int64_t>(origin + std::clamp(offset, -kFar, kFar), 0, kFar);
  return position_;
}

SNDFILE* ByteRange::open(SF_INFO& info) {
  SF_VIRTUAL_IO calls{
      .get_filelen = [](void* self) -> sf_count_t { return static_cast<ByteRange*>(self)->size_; },
      .seek = [](sf_count_t offset, int whence, void* self) -> sf_count_t {
        return static_cast<ByteRange*>(self)->seek(offset, whence);
      },
      .read = [](void* to, sf_count_t count, void* self) -> sf_count_t {
        return static_cast<ByteRange*>(self)->read_next(to, count);
      },
      .write = nullptr,
      .tell = [](void* self) -> sf_count_t { return static_cast<ByteRange*>(self)->position_; }};
  return sf_open_virtual(&calls, SFM_READ, &info, this);
}

}  // namespace shardvox::data
