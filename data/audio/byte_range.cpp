#include "data/audio/byte_range.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace shardvox::data {
namespace {

constexpr int64_t kHeaderWindow = 1024;
constexpr int64_t kWindow = 1 << 16;
/// sox, arecord and ffmpeg each write their own number above this when they cannot know.
constexpr int64_t kUnknownLength = 0x7FFF0000;

int64_t little_endian(std::string_view bytes) {
  std::uint32_t value = 0;
  std::memcpy(&value, bytes.data(), std::min(sizeof value, bytes.size()));
  return value;
}

double sphere_field(const std::string& header, const std::string& name) {
  const std::size_t at = header.find(name + " -i ");
  return at == std::string::npos ? 0 : std::strtod(&header[at + name.size() + 4], nullptr);
}

}  // namespace

ByteRange::ByteRange(const fs::path& path, int64_t offset, int64_t bytes)
    : file_(path, File::Mode::read), offset_(offset), size_(bytes < 0 ? file_.size() : bytes) {}

int64_t ByteRange::read(int64_t at, std::span<char> to) {
  const int64_t count = at < 0 ? 0 : std::clamp<int64_t>(size_ - at, 0, std::ssize(to));
  for (int64_t done = 0; done < count;) {
    const int64_t next = at + done;
    if (next < window_start_ || next >= window_start_ + std::ssize(window_)) {
      const bool goes_on = !window_.empty() && next == window_start_ + std::ssize(window_);
      window_.resize(std::min(goes_on ? kWindow : kHeaderWindow, size_ - next));
      window_start_ = next;
      file_.read_at(offset_ + next, std::as_writable_bytes(std::span(window_)));
    }
    done += static_cast<int64_t>(window_.copy(&to[done], count - done, next - window_start_));
  }
  for (int64_t byte = 0; byte < 4 && length_field_ >= 0; ++byte) {
    const int64_t place = length_field_ + byte - at;
    if (place >= 0 && place < count)
      to[place] = static_cast<char>((size_ - length_field_ - 4) >> (8 * byte));
  }
  return count;
}

std::string ByteRange::text(int64_t at, int64_t count) {
  std::string bytes(count, '\0');
  bytes.resize(read(at, bytes));
  return bytes;
}

bool ByteRange::mend_header() {
  const std::string head = text(0, kHeaderWindow);
  if (head.starts_with("NIST_1A") && head.find("shorten") == std::string::npos) {
    return sphere_field(head, "sample_count") * sphere_field(head, "channel_count") *
               sphere_field(head, "sample_n_bytes") >
           static_cast<double>(size_ - 1024);
  }
  if (!head.starts_with("RIFF")) return false;
  for (int64_t at = 12, chunks = 0; at + 8 <= size_ && chunks < 256; ++chunks) {
    const std::string chunk = text(at, 8);
    const int64_t length = little_endian(std::string_view(chunk).substr(4));
    if (chunk.starts_with("data")) {
      const bool beyond = length > size_ - at - 8;
      if (length != 0 && (!beyond || length < kUnknownLength)) return beyond;
      length_field_ = at + 4;
      return false;
    }
    at += 8 + length + length % 2;
  }
  return false;
}

bool ByteRange::is_mp3_of_unknown_length() {
  constexpr std::array kKilobits{
      std::array{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0},
      std::array{0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0}};
  constexpr std::array kRates{44100, 48000, 32000, 0};
  constexpr int kFramesSeen = 2000;
  int64_t at = 0;
  if (const std::string tag = text(0, 10); tag.starts_with("ID3") && tag.size() == 10) {
    for (const char byte : tag.substr(6)) at = at * 128 + (byte & 0x7F);
    at += 10;
  }
  const std::string start = text(at, 44);
  if (start.find("Xing") != std::string::npos || start.find("Info") != std::string::npos)
    return false;
  for (int frame = 0, before = 0; frame < kFramesSeen; ++frame) {
    const int64_t header = little_endian(text(at, 4));
    if ((header & 0xE6FF) != 0xE2FF) break;    // not the sync word and layer III
    const int64_t version = header >> 11 & 3;  // 3 is MPEG-1, and 2 and 0 halve its rates in turn
    const int kilobits = kKilobits.at(version == 3 ? 1 : 0).at(header >> 20 & 15);
    const int rate = kRates.at(header >> 18 & 3) >> std::min<int64_t>(3 - version, 2);
    if (kilobits == 0 || rate == 0) break;
    if (std::exchange(before, kilobits) != kilobits && frame > 0) return true;
    at += (version == 3 ? 144'000 : 72'000) * kilobits / rate + (header >> 17 & 1);
  }
  return false;
}

SNDFILE* ByteRange::open(SF_INFO& info) {
  SF_VIRTUAL_IO calls{
      .get_filelen = [](void* self) -> sf_count_t { return static_cast<ByteRange*>(self)->size_; },
      .seek = [](sf_count_t offset, int whence, void* self) -> sf_count_t {
        ByteRange& range = *static_cast<ByteRange*>(self);
        const int64_t from = whence == SEEK_END ? range.size_ : range.position_;
        constexpr sf_count_t kFar = sf_count_t{1} << 60;
        return range.position_ = std::clamp<sf_count_t>(
                   std::clamp(offset, -kFar, kFar) + (whence == SEEK_SET ? 0 : from), 0, kFar);
      },
      .read = [](void* to, sf_count_t count, void* self) -> sf_count_t {
        ByteRange& range = *static_cast<ByteRange*>(self);
        try {
          const int64_t got = range.read(range.position_,
                                         {static_cast<char*>(to), static_cast<std::size_t>(count)});
          range.position_ += got;
          return got;
        } catch (...) {
          range.failure_ = std::current_exception();
          return 0;
        }
      },
      .write = nullptr,
      .tell = [](void* self) -> sf_count_t { return static_cast<ByteRange*>(self)->position_; }};
  return sf_open_virtual(&calls, SFM_READ, &info, this);
}

}  // namespace shardvox::data
