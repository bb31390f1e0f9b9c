#include "data/audio/converters.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "data/audio/commands.h"
#include "engine/base/error.h"
#include "engine/base/files/cache.h"
#include "engine/base/process.h"

namespace shardvox::data {
namespace {

constexpr std::array kContainers{Container{4, "ftyp", "M4A or MP4", "mov"},
                                 Container{0, "\x1A\x45\xDF\xA3", "WebM or Matroska", "matroska"},
                                 Container{0, "#!AMR", "AMR", "amr", /*states_duration=*/false},
                                 Container{0, "\x30\x26\xB2\x75", "WMA", "asf"},
                                 Container{0, "\xFF\xF1", "AAC", "aac", /*states_duration=*/false},
                                 Container{0, "\xFF\xF9", "AAC", "aac", /*states_duration=*/false},
                                 Container{0, "wvpk", "WavPack", "wv"},
                                 Container{0, "caff", "compressed CAF", "caf"},
                                 Container{0, "NIST_1A", "compressed SPHERE", "nistsphere"}};

/// Some bytes of a file, for ffmpeg and ffprobe.
struct Input {
  const Container& container;
  std::string range;
  int64_t bytes;

  ProcessResult run(std::vector<std::string> words, const std::vector<std::string>& after) const {
    words.insert(words.end(), {"-v", "error", "-protocol_whitelist", "file,subfile", "-f",
                               container.demuxer, "-i", range});
    words.insert(words.end(), after.begin(), after.end());
    return run_process(std::move(words));
  }
};

/// The audio stream's, or else the container's. 0 if neither states one.
double stated_seconds(const Input& input) {
  std::istringstream lines(
      input
          .run({"ffprobe"}, {"-select_streams", "a:0", "-show_entries",
                             "stream=duration:format=duration", "-of", "csv=p=0"})
          .output);
  for (std::string line; std::getline(lines, line);) {
    const double seconds = std::strtod(line.c_str(), nullptr);
    if (seconds > 0) return seconds;
  }
  return 0;
}

double seconds_in(const fs::path& flac) {
  ByteRange bytes(flac, /*offset=*/0, /*bytes=*/-1);
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> sound(bytes.open(info), sf_close);
  const bool has_length = sound && info.frames != SF_COUNT_MAX;
  return has_length ? static_cast<double>(info.frames) / info.samplerate : 0;
}

void write_flac(const Input& input, const AudioSource& source, std::vector<std::string> options,
                const fs::path& to) {
  options.insert(options.end(), {"-map", "0:a:0", "-f", "flac", "file:" + to.string()});
  const ProcessResult result = input.run({"ffmpeg", "-nostdin", "-xerror"}, options);
  if (result.status == ProcessResult::kNotInstalled)
    throw InputError(
        "cannot read the audio in {}: it is {}, which needs ffmpeg on PATH. Install that, or "
        "convert it to WAV or FLAC",
        source.path, input.container.name);
  if (!result.ok() || !result.complaint.empty())
    throw InputError("ffmpeg cannot read the audio in {}: {}", source.path, result.complaint);
}

/// For a source whose own times do not keep it within the limit.
void write_flac_within_limit(const Input& input, const AudioSource& source, const fs::path& to) {
  constexpr int64_t kLeastBytesProbed = 1 << 19;  // a clip converts as fast as ffprobe starts
  constexpr double kSlackSeconds = 1;             // a container counts a codec's padding too
  const double latest_end = source.start + kMaxAudioSeconds;
  if (input.container.states_duration && input.bytes >= kLeastBytesProbed) {
    const double seconds = stated_seconds(input);
    if (seconds > latest_end + kSlackSeconds)
      throw InputError(
          "cannot read the audio in {}: it lasts {:.0f} s, and the limit is {} s; list segments of "
          "it",
          source.path, seconds - source.start, kMaxAudioSeconds);
  }
  // A recording that was streamed states no duration, so the conversion itself stops at the limit.
  // It counts samples, since timestamps may have gaps.
  write_flac(input, source,
             {"-af", fmt::format("asetpts=N/SR/TB,atrim=end={:f}", latest_end + kSlackSeconds)},
             to);
  if (seconds_in(to) > latest_end)
    throw InputError(
        "cannot read the audio in {}: it is too long, and the limit is {} s; list segments of it",
        source.path, kMaxAudioSeconds);
}

}  // namespace

fs::path run_command(const AudioReader& reader, const std::string& command) {
  return make_once(reader.command_cache(),
                   reader.command_folder.string() + "\n" + command +
                       stamps_in_command(command, reader.command_folder),
                   [&](const fs::path& to) {
                     const File output(to, File::Mode::create);
                     const ProcessResult result =
                         run_process({"bash", "-o", "pipefail", "-c", "--", command},
                                     {&output, reader.command_folder});
                     if (!result.ok())
                       throw InputError("the command `{}` ended with status {}: {}", command,
                                        result.status, result.complaint);
                   });
}

const Container* find_container(ByteRange& bytes) {
  constexpr std::size_t kHeadBytes = 16;
  const std::string head = bytes.text(0, kHeadBytes);
  if (head.size() < kHeadBytes) return nullptr;
  const auto* found = std::ranges::find_if(kContainers, [&](const Container& each) {
    return head.substr(each.magic_offset).starts_with(each.magic);
  });
  return found == kContainers.end() ? nullptr : found;
}

fs::path convert_with_ffmpeg(const AudioReader& reader, const fs::path& path,
                             const AudioSource& source, const Container& container,
                             ByteRange& bytes) {
  const auto range_of = [&](const fs::path& file) {
    return fmt::format("subfile,,start,{},end,{},,:file:{}", source.offset,
                       source.offset + bytes.size(), fs::absolute(file).string());
  };
  const std::string cell =
      source.in_row_group() ? fmt::format("{} {} {}", source.column, source.row_group, source.row)
                            : "";
  return make_once(reader.cache, range_of(path) + file_stamp(path) + cell, [&](const fs::path& to) {
    // ffmpeg must be able to seek, so a cell becomes a file for the while.
    const fs::path copy = to.string() + ".input";
    if (source.in_row_group()) File(copy, File::Mode::create).write(bytes.text(0, bytes.size()));
    const Input input{container, range_of(source.in_row_group() ? copy : path), bytes.size()};
    const bool is_short_segment = source.end >= 0 && source.end - source.start <= kMaxAudioSeconds;
    try {
      if (is_short_segment) {
        write_flac(input, source, /*options=*/{}, to);
      } else {
        write_flac_within_limit(input, source, to);
      }
    } catch (const InputError&) {
      fs::remove(copy);
      throw;
    }
    fs::remove(copy);
  });
}

}  // namespace shardvox::data
