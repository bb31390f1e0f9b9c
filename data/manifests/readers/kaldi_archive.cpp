#include "data/manifests/readers/kaldi_archive.h"

#include <charconv>
#include <cstring>

#include "engine/base/error.h"

namespace shardvox::data {
namespace {

constexpr int64_t kEntryHeadBytes = 16;
constexpr std::size_t kWidestLength = 7;  // bytes

int64_t length_in(std::string_view little_endian_bytes) {
  int64_t length = 0;
  std::memcpy(&length, little_endian_bytes.data(), little_endian_bytes.size());
  return length;
}

}  // namespace

bool is_kaldi_archive(std::string_view path) {
  return path.ends_with(".ark");
}

std::optional<ArchiveEntry> parse_archive_entry(std::string_view path) {
  const std::size_t colon = path.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  int64_t offset = 0;
  const auto [end, error] = std::from_chars(path.begin() + colon + 1, path.end(), offset);
  if (error != std::errc() || end != path.end() || offset < 0) return std::nullopt;
  return ArchiveEntry{path.substr(0, colon), offset};
}

void place_in_archive(const ArchiveEntry& entry, AudioSource& audio) {
  constexpr std::string_view kWav = "RIFF";     // and then four bytes of length
  constexpr std::string_view kCoded = "AUDIO";  // kaldiio's: the width of a length, and that length
  constexpr std::string_view kMatrix("\0B", 2);
  const std::string name = fmt::format("{}:{}", entry.archive.string(), entry.offset);
  audio.path = entry.archive;
  if (std::error_code error; !fs::is_regular_file(entry.archive, error))
    throw InputError("there is no archive {}", entry.archive.string());
  const File file(entry.archive, File::Mode::read);
  if (entry.offset > file.size() - kEntryHeadBytes)
    throw InputError("{} lies past the archive's end; fetch or copy it again", name);
  std::string head(kEntryHeadBytes, '\0');
  file.read_at(entry.offset, std::as_writable_bytes(std::span(head)));

  const std::size_t width = static_cast<unsigned char>(head[kCoded.size()]);
  if (head.starts_with(kWav)) {
    constexpr int64_t kLengthBytes = 4;
    const int64_t rest = length_in(head.substr(kWav.size(), kLengthBytes));
    audio.offset = entry.offset;
    audio.bytes = std::ssize(kWav) + kLengthBytes + rest;
  } else if (head.starts_with(kCoded) && width <= kWidestLength) {
    audio.offset = entry.offset + static_cast<int64_t>(kCoded.size() + 1 + width);
    audio.bytes = length_in(head.substr(kCoded.size() + 1, width));
  } else if (head.starts_with(kMatrix)) {
    throw InputError("{} holds a matrix, such as features, and not audio; list the recordings",
                     name);
  } else {
    throw InputError("no audio starts at {}, so the list is not this archive's", name);
  }
  if (audio.bytes > file.size() - audio.offset)
    throw InputError("{} is truncated; fetch or copy the archive again", name);
}

}  // namespace shardvox::data
