#include "data/audio/joined_files.h"

#include <climits>
#include <ranges>

namespace shardvox::data {
namespace {

template <class Bytes>
int64_t big_endian(const Bytes& bytes, int bits_per_byte = CHAR_BIT) {
  int64_t value = 0;
  for (const unsigned char byte : bytes) value = (value << bits_per_byte) + byte;
  return value;
}

int64_t id3_tag_bytes(ByteRange& bytes, int64_t at) {
  constexpr int64_t kHeaderBytes = 10;
  constexpr std::size_t kSizeAt = 6;
  constexpr int kBitsPerSizeByte = 7;
  const std::string header = bytes.text(at, kHeaderBytes);
  if (std::ssize(header) < kHeaderBytes || !header.starts_with("ID3")) return 0;
  return kHeaderBytes + big_endian(header.substr(kSizeAt), kBitsPerSizeByte);
}

bool starts_mp3_frame(ByteRange& bytes, int64_t at) {
  constexpr int64_t kSyncBytes = 2;
  constexpr int64_t kSyncAndLayerBits = 0xFFE6;
  constexpr int64_t kSyncOfLayer3 = 0xFFE2;
  return (big_endian(bytes.text(at, kSyncBytes)) & kSyncAndLayerBits) == kSyncOfLayer3;
}

/// The bytes that the Xing header in the frame at `start` counts, or 0 if there is none.
int64_t xing_bytes(ByteRange& bytes, int64_t start) {
  constexpr int64_t kSearchedBytes = 64;  // the header follows the first frame's side information
  constexpr std::size_t kWordBytes = 4;   // the name, the flags, the frames and the bytes
  constexpr int64_t kHasFramesAndBytes = 3;
  const std::string frame = bytes.text(start, kSearchedBytes);
  const std::size_t name = std::min(frame.find("Xing"), frame.find("Info"));
  if (name == std::string::npos || name + 4 * kWordBytes > frame.size()) return 0;
  const auto field = [&](std::size_t index) {
    return big_endian(frame.substr(name + index * kWordBytes, kWordBytes));
  };
  return (field(1) & kHasFramesAndBytes) == kHasFramesAndBytes ? field(3) : 0;
}

/// The first frame of the MP3 file that follows the frames that stop at `end`.
std::optional<int64_t> next_mp3(ByteRange& bytes, int64_t end) {
  constexpr int64_t kFewestBytes = 1024;  // some encoders count a frame too few
  constexpr std::string_view kId3v1Name = "TAG";
  constexpr int64_t kId3v1Bytes = 128;
  constexpr int64_t kSearchedBytes = 1 << 16;
  if (bytes.size() <= end + kFewestBytes) return std::nullopt;
  if (bytes.text(end, std::ssize(kId3v1Name)) == kId3v1Name) end += kId3v1Bytes;
  const std::string trailer = bytes.text(end, kSearchedBytes);
  for (int64_t offset = 0; offset < std::ssize(trailer); ++offset) {
    if (trailer[offset] != 'I' && trailer[offset] != '\xFF') continue;
    const int64_t tag_bytes = id3_tag_bytes(bytes, end + offset);
    const int64_t start = end + offset + tag_bytes;
    // A picture in a trailing tag holds syncs by chance, so a later frame needs a second sign.
    if (starts_mp3_frame(bytes, start) &&
        (offset == 0 || tag_bytes > 0 || xing_bytes(bytes, start) > 0))
      return start;
  }
  return std::nullopt;
}

}  // namespace

bool is_chained_ogg(ByteRange& bytes) {
  constexpr int64_t kHeaderBytes = 27;  // the last is the number of segments, whose sizes follow
  constexpr std::size_t kFlagsAt = 5;
  constexpr unsigned kStartsStream = 2;
  for (int64_t page = 0; page < bytes.size();) {
    const std::string header = bytes.text(page, kHeaderBytes);
    if (std::ssize(header) < kHeaderBytes || !header.starts_with("OggS")) return false;
    const auto flags = static_cast<unsigned char>(header[kFlagsAt]);
    if (page > 0 && (flags & kStartsStream) != 0) return true;
    const std::string sizes =
        bytes.text(page + kHeaderBytes, static_cast<unsigned char>(header.back()));
    page += kHeaderBytes + std::ssize(sizes);
    for (const unsigned char size : sizes) page += size;
  }
  return false;
}

std::vector<ByteSpan> parts_of_joined_mp3(ByteRange& bytes) {
  std::optional<int64_t> start = id3_tag_bytes(bytes, 0);
  if (!starts_mp3_frame(bytes, *start)) return {};
  std::vector<ByteSpan> parts;
  while (start.has_value()) {
    const int64_t counted = xing_bytes(bytes, *start);
    const int64_t end = counted > 0 ? std::min(*start + counted, bytes.size()) : bytes.size();
    parts.push_back({*start, end});
    start = next_mp3(bytes, end);
  }
  if (parts.size() == 1) parts.clear();
  return parts;
}

bool is_joined_wav(ByteRange& bytes) {
  constexpr std::string_view kRiff = "RIFF";
  constexpr int64_t kRiffFieldBytes = 4;  // the name, and the length of the rest
  if (bytes.text(0, kRiffFieldBytes) != kRiff) return false;
  const std::string length = bytes.text(kRiffFieldBytes, kRiffFieldBytes);
  return bytes.text(2 * kRiffFieldBytes + big_endian(length | std::views::reverse),
                    kRiffFieldBytes) == kRiff;
}

}  // namespace shardvox::data
