#include "engine/base/files/zip_checksums.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/base/error.h"

namespace shardvox {
namespace {

/// A little-endian number in a record, as section 4.3 of PKWARE's APPNOTE lays it out.
struct Field {
  std::size_t offset;
  std::size_t bytes;
};

constexpr std::string_view kEndSignature = "PK\x05\x06";
constexpr int64_t kEndBytes = 22;
constexpr Field kDirectoryBytes{12, 4};
constexpr Field kDirectoryOffset{16, 4};

constexpr std::string_view kLocatorSignature = "PK\x06\x07";
constexpr int64_t kLocatorBytes = 20;
constexpr Field kZip64EndOffset{8, 8};
constexpr int64_t kZip64EndBytes = 56;
constexpr Field kZip64DirectoryBytes{40, 8};
constexpr Field kZip64DirectoryOffset{48, 8};

constexpr std::string_view kEntrySignature = "PK\x01\x02";
constexpr int64_t kEntryBytes = 46;
constexpr Field kCrc{16, 4};
constexpr Field kNameBytes{28, 2};
constexpr Field kExtraBytes{30, 2};
constexpr Field kCommentBytes{32, 2};

[[noreturn]] void refuse(const PooledFile& zip) {
  throw InputError("cannot read {}: its list of members is damaged. Fetch or copy it again",
                   zip.path().string());
}

/// `record` must be long enough.
int64_t number_in(std::string_view record, Field field) {
  int64_t number = 0;
  std::memcpy(&number, &record[field.offset], field.bytes);
  return number;
}

std::string read_range(const PooledFile& zip, int64_t offset, int64_t bytes) {
  constexpr int64_t kMostBytes = 100'000'000;
  if (offset < 0 || bytes < 0 || bytes > kMostBytes || offset > zip.size() - bytes) refuse(zip);
  std::string content(bytes, '\0');
  zip.read_at(offset, std::as_writable_bytes(std::span(content)));
  return content;
}

std::string read_directory(const PooledFile& zip) {
  constexpr int64_t kLongestComment = UINT16_MAX;
  const int64_t searched = std::min(zip.size(), kLocatorBytes + kEndBytes + kLongestComment);
  const std::string tail = read_range(zip, zip.size() - searched, searched);
  if (searched < kEndBytes) refuse(zip);
  const std::size_t end_at = tail.rfind(kEndSignature, searched - kEndBytes);
  if (end_at == std::string::npos || end_at < kLocatorBytes) refuse(zip);

  const std::string_view locator = std::string_view(tail).substr(end_at - kLocatorBytes);
  if (!locator.starts_with(kLocatorSignature)) {
    const std::string_view end = std::string_view(tail).substr(end_at);
    return read_range(zip, number_in(end, kDirectoryOffset), number_in(end, kDirectoryBytes));
  }
  const std::string end = read_range(zip, number_in(locator, kZip64EndOffset), kZip64EndBytes);
  return read_range(zip, number_in(end, kZip64DirectoryOffset),
                    number_in(end, kZip64DirectoryBytes));
}

}  // namespace

std::map<std::string, std::uint32_t> read_zip_checksums(const PooledFile& zip) {
  const std::string directory = read_directory(zip);
  std::map<std::string, std::uint32_t> checksums;
  std::string_view rest = directory;
  while (rest.starts_with(kEntrySignature)) {
    if (std::ssize(rest) < kEntryBytes) refuse(zip);
    const int64_t name_bytes = number_in(rest, kNameBytes);
    const int64_t bytes =
        kEntryBytes + name_bytes + number_in(rest, kExtraBytes) + number_in(rest, kCommentBytes);
    if (std::ssize(rest) < bytes) refuse(zip);
    checksums[std::string(rest.substr(kEntryBytes, name_bytes))] =
        static_cast<std::uint32_t>(number_in(rest, kCrc));
    rest.remove_prefix(bytes);
  }
  return checksums;
}

std::uint32_t crc32_of(const PooledFile& file, int64_t offset, int64_t bytes) {
  constexpr int64_t kBlockBytes = 1 << 18;
  std::vector<Bytef> block;
  uLong crc = 0;
  for (int64_t done = 0; done < bytes; done += kBlockBytes) {
    block.resize(std::min(kBlockBytes, bytes - done));
    file.read_at(offset + done, std::as_writable_bytes(std::span(block)));
    crc = crc32_z(crc, block.data(), block.size());
  }
  return static_cast<std::uint32_t>(crc);
}

}  // namespace shardvox
