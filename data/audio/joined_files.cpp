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

int64_t id3_tag_bytes(ByteRange& bytes) {
  constexpr int64_t kHeaderBytes = 10;
  constexpr std::size_t kSizeAt = 6;
  constexpr int kBitsPerSizeByte = 7;
  const std::string header = bytes.text(0, kHeaderBytes);
  if (std::ssize(header) < kHeaderBytes || !header.starts_with("ID3")) return 0;
  return kHeaderBytes + big_endian(header.substr(kSizeAt), kBitsPerSizeByte);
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

bool outlasts_xing_header(ByteRange& bytes) {
  constexpr int64_t kSearchedBytes = 64;  // the header follows the first frame's side information
  constexpr std::size_t kFieldBytes = 4;  // the name, the flags, the frames and the bytes
  constexpr int64_t kHasFramesAndBytes = 3;
  constexpr int64_t kMostTagBytes = 1024;
  const int64_t start = id3_tag_bytes(bytes);
  const std::string frame = bytes.text(start, kSearchedBytes);
  const std::size_t name = std::min(frame.find("Xing"), frame.find("Info"));
  if (name == std::string::npos || name + 4 * kFieldBytes > frame.size()) return false;
  const auto field = [&](std::size_t index) {
    return big_endian(frame.substr(name + index * kFieldBytes, kFieldBytes));
  };
  if ((field(1) & kHasFramesAndBytes) != kHasFramesAndBytes) return false;
  const int64_t end = start + field(3);
  return bytes.size() > end + kMostTagBytes &&
         bytes.text(end, kSearchedBytes).find("APETAGEX") == std::string::npos;
}

bool is_joined_wav(ByteRange& bytes) {
  constexpr std::string_view kRiff = "RIFF";
  constexpr int64_t kFieldBytes = 4;  // the name, and the length of the rest
  if (bytes.text(0, kFieldBytes) != kRiff) return false;
  const std::string length = bytes.text(kFieldBytes, kFieldBytes);
  return bytes.text(2 * kFieldBytes + big_endian(length | std::views::reverse), kFieldBytes) ==
         kRiff;
}

}  // namespace shardvox::data
