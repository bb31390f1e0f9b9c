// The few messages that are needed are encoded by hand, since a second protobuf library
// would clash with the one inside LibTorch.
#include "engine/train/tensorboard.h"

#include <fmt/format.h>

#include <chrono>

namespace shardvox::train {
namespace {

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes.push_back(static_cast<char>(value | 0x80U));
  bytes.push_back(static_cast<char>(value));
  return bytes;
}

enum Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

std::string field(unsigned number, Wire wire, const std::string& value) {
  return varint(number << 3U | wire) + (wire == kBytes ? varint(value.size()) : "") + value;
}

/// A TFRecord's masked CRC-32C.
std::string checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82F63B78U);
  }
  crc = ~crc;
  return raw<std::uint32_t>(((crc >> 15U) | (crc << 17U)) + 0xA282EAD8U);
}

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Readers take files in the order of their names.
fs::path new_file(const fs::path& folder) {
  fs::create_directories(folder);
  return folder / fmt::format("events.out.tfevents.{:.6f}.shardvox", wall_time());
}

}  // namespace

EventFile::EventFile(const fs::path& folder, int64_t first_step)
    : file_(new_file(folder), File::Mode::create) {
  write_event(0, field(3, kBytes, "brain.Event:2"));                        // file_version
  write_event(first_step, field(7, kBytes, field(1, kVarint, varint(1))));  // session_log: START
}

void EventFile::add(int64_t step, const std::map<std::string, double>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += field(1, kBytes,
                     field(1, kBytes, tag) + field(2, kFixed32, raw(static_cast<float>(value))));
  }
  write_event(step, field(5, kBytes, summary));
}

void EventFile::add_text(int64_t step, const std::string& tag, const std::string& markdown) {
  const std::string tensor =
      field(1, kVarint, varint(7)) + field(8, kBytes, markdown);  // DT_STRING
  const std::string plugin = field(1, kBytes, field(1, kBytes, "text"));
  write_event(step, field(5, kBytes,
                          field(1, kBytes,
                                field(1, kBytes, tag) + field(8, kBytes, tensor) +
                                    field(9, kBytes, plugin))));
}

void EventFile::write_event(int64_t step, const std::string& content) {
  const std::string event =
      field(1, kFixed64, raw(wall_time())) + field(2, kVarint, varint(step)) + content;
  const std::string length = raw<std::uint64_t>(event.size());
  file_.write(length + checksum(length) + event + checksum(event));
}

}  // namespace shardvox::train
