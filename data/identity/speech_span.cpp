#include "data/identity/speech_span.h"

#include <algorithm>

#include "data/arrow/plugin.h"
#include "data/audio/byte_range.h"
#include "data/audio/commands.h"
#include "engine/base/hash.h"
#include "engine/base/text/unicode.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

bool is_digital_silence(const std::string& bytes) {
  const auto is_level = [&](char byte) { return byte == bytes[0] || byte == bytes[1]; };
  return std::ranges::all_of(bytes, is_level);
}

std::uint64_t hash_of_sample(ByteRange bytes) {
  constexpr int64_t kSampledBytes = 2048;
  constexpr int64_t kMostBytes = 4 << 20;
  const int64_t third = bytes.size() / 3;
  const std::string sample =
      bytes.text(third, kSampledBytes) + bytes.text(2 * third, kSampledBytes);
  // Clips that were padded to one length may differ only elsewhere.
  return hash(is_digital_silence(sample) ? bytes.text(0, kMostBytes) : sample, bytes.size());
}

const Regex& speed_mark() {
  static const Regex mark(R"(^sp(eed)?\d\.\d+[-_]|[-_]sp(eed)?_?\d\.\d+$)");
  return mark;
}

std::string name_of(const Utterance& utterance) {
  return utterance.keyed ? utterance.key : fs::path(utterance.audio.path).stem().string();
}

}  // namespace

std::uint64_t SpeechSpan::key() const {
  // The seconds begin at an odd time, since many segments start at a round one.
  constexpr double kPhase = 0.3137;
  return kernels::combine(recording, static_cast<std::uint64_t>(start + kPhase));
}

bool SpeechSpan::overlaps(const SpeechSpan& other) const {
  constexpr float kLongestMargin = 1;  // seconds
  const float shared = std::min(end, other.end) - std::max(start, other.start);
  const float shorter = std::min(end - start, other.end - other.start);
  return recording == other.recording && shared > std::min(kLongestMargin, shorter / 2);
}

std::uint64_t recording_by_content(const AudioSource& audio, const AudioReader& reader) {
  if (audio.in_row_group()) {
    const auto group = reader.row_groups->get(audio.path, audio.row_group, audio.column);
    return hash_of_sample(ByteRange(group->cell(audio.row, audio.column)));
  }
  if (!audio.command) return hash_of_sample(ByteRange(audio.path, audio.offset, audio.bytes));
  const std::vector<fs::path> files = files_in_command(audio.path, reader.command_folder);
  if (files.empty()) return recording_by_path(audio);
  const std::uint64_t whole = hash_of_sample(ByteRange(files.front(), /*offset=*/0, /*bytes=*/-1));
  const std::string cut = cut_in_command(audio.path);
  return cut.empty() ? whole : hash(cut, whole);
}

std::uint64_t recording_by_path(const AudioSource& audio) {
  const std::string position = fmt::format("{} {} {}", audio.offset, audio.row_group, audio.row);
  return hash(fs::path(audio.path).lexically_normal().native(), hash(position));
}

SpeechSpan span_of(const Utterance& utterance, std::uint64_t recording) {
  const AudioSource& audio = utterance.audio;
  const double speed = audio.command ? speed_in_command(audio.path) : 1;
  const double end = audio.start + utterance.seconds() * audio.speed;
  return {recording, static_cast<float>(audio.start * speed), static_cast<float>(end * speed)};
}

std::string without_speed_mark(std::string_view name) {
  return speed_mark().replace(name, "");
}

std::string name_of_original(const Utterance& utterance) {
  return without_speed_mark(name_of(utterance));
}

std::optional<double> speed_in_name(const Utterance& utterance) {
  const std::string name = name_of(utterance);
  if (name.find("sp") == std::string::npos) return std::nullopt;  // most, and far quicker
  const std::vector<std::string_view> marks = speed_mark().find_all(name);
  if (marks.empty()) return std::nullopt;
  return std::stod(std::string(marks.front().substr(marks.front().find('.') - 1)));
}

}  // namespace shardvox::data
