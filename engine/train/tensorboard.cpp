// The few messages that are needed are encoded by hand, since a second protobuf library
// would clash with the one inside LibTorch.
#include "engine/train/tensorboard.h"

#include <fmt/format.h>

#include <bit>
#include <chrono>
#include <climits>

namespace shardvox::train {
namespace {

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
  constexpr unsigned kBitsPerByte = 7;
  constexpr unsigned kMoreFollows = 0x80;
  std::string bytes;
  for (; value >= kMoreFollows; value >>= kBitsPerByte)
    bytes.push_back(static_cast<char>(value | kMoreFollows));
  bytes.push_back(static_cast<char>(value));
  return bytes;
}

enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

/// A field of a protobuf message. Calling it encodes a value.
struct Field {
  unsigned number;
  Wire wire;

  std::string operator()(const std::string& value) const {
    constexpr unsigned kWireBits = 3;
    const std::string tag = varint(number << kWireBits | static_cast<unsigned>(wire));
    return wire == Wire::bytes ? tag + varint(value.size()) + value : tag + value;
  }
};

// From TensorBoard's event.proto, summary.proto and tensor.proto.
constexpr Field kEventWallTime{1, Wire::fixed64};
constexpr Field kEventStep{2, Wire::varint};
constexpr Field kEventFileVersion{3, Wire::bytes};
constexpr Field kEventSummary{5, Wire::bytes};
constexpr Field kEventSessionLog{7, Wire::bytes};
constexpr Field kSessionLogStatus{1, Wire::varint};
constexpr Field kSummaryValue{1, Wire::bytes};
constexpr Field kValueTag{1, Wire::bytes};
constexpr Field kValueSimpleValue{2, Wire::fixed32};
constexpr Field kValueTensor{8, Wire::bytes};
constexpr Field kValueMetadata{9, Wire::bytes};
constexpr Field kMetadataPluginData{1, Wire::bytes};
constexpr Field kPluginName{1, Wire::bytes};
constexpr Field kTensorDtype{1, Wire::varint};
constexpr Field kTensorStringVal{8, Wire::bytes};
constexpr std::uint64_t kStatusStart = 1;
constexpr std::uint64_t kDtypeString = 7;

/// A TFRecord's masked CRC-32C.
std::string checksum(const std::string& bytes) {
  constexpr std::uint32_t kCastagnoli = 0x82F63B78;
  constexpr int kMaskRotation = 15;
  constexpr std::uint32_t kMaskDelta = 0xA282EAD8;
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < CHAR_BIT; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * kCastagnoli);
  }
  return raw<std::uint32_t>(std::rotr(~crc, kMaskRotation) + kMaskDelta);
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
  write_event(0, kEventFileVersion("brain.Event:2"));
  write_event(first_step, kEventSessionLog(kSessionLogStatus(varint(kStatusStart))));
}

void EventFile::add(int64_t step, const std::map<std::string, double>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars)
    summary += kSummaryValue(kValueTag(tag) + kValueSimpleValue(raw(static_cast<float>(value))));
  write_event(step, kEventSummary(summary));
}

void EventFile::add_text(int64_t step, const std::string& tag, const std::string& markdown) {
  const std::string tensor = kTensorDtype(varint(kDtypeString)) + kTensorStringVal(markdown);
  const std::string metadata = kMetadataPluginData(kPluginName("text"));
  const std::string value = kValueTag(tag) + kValueTensor(tensor) + kValueMetadata(metadata);
  write_event(step, kEventSummary(kSummaryValue(value)));
}

void EventFile::write_event(int64_t step, const std::string& content) {
  const std::string event = kEventWallTime(raw(wall_time())) + kEventStep(varint(step)) + content;
  const std::string length = raw<std::uint64_t>(event.size());
  file_.write(length + checksum(length) + event + checksum(event));
}

}  // namespace shardvox::train
