#include "data/audio/ffmpeg.h"

#include <algorithm>
#include <array>

#include "data/audio/joined_files.h"
#include "engine/base/files/cache.h"
#include "engine/base/json.h"
#include "engine/base/process.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

constexpr double kSlackSeconds = 1;  // a container counts a codec's padding too

/// All that this ffmpeg has, less those whose files name other files or streams to read.
std::string allowed_formats() {
  constexpr auto kPlaylists = std::to_array<std::string_view>(
      {"applehttp", "avisynth", "concat", "dash", "hls", "image2", "imf", "lavfi", "mlv", "rtp",
       "rtsp", "sap", "sdp", "vapoursynth", "vobsub", "webm_dash_manifest"});
  const Regex name(R"((?m)^ D[ E][ d]? +\K[\w,]+)");
  const std::string listing = run_process({"ffprobe", "-v", "error", "-demuxers"}).output;
  std::vector<std::string_view> names = name.find_all(listing);
  std::erase_if(names,
                [&](std::string_view each) { return std::ranges::count(kPlaylists, each) > 0; });
  return fmt::format("{}", fmt::join(names, ","));
}

ProcessResult run_on(const std::string& url, std::vector<std::string> words,
                     const std::vector<std::string>& after) {
  static const std::string formats = allowed_formats();
  words.insert(words.end(),
               {"-protocol_whitelist", "file,subfile", "-format_whitelist", formats, "-i", url});
  words.insert(words.end(), after.begin(), after.end());
  return run_process(std::move(words));
}

/// ffprobe writes numbers as strings.
double number_under(const Json& object, const char* key) {
  return std::strtod(object.value(key, "0").c_str(), nullptr);
}

/// A file that is removed when this goes out of scope.
struct ScratchFile {
  explicit ScratchFile(fs::path name) : path(std::move(name)) {}
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() {
    std::error_code absent;
    fs::remove(path, absent);
  }

  fs::path path;
};

/// What ffprobe says of a file.
struct Probe {
  explicit Probe(const std::string& url) {
    constexpr int kScoreOfAGuess = 25;  // AVPROBE_SCORE_RETRY
    const ProcessResult result = run_on(url, {"ffprobe", "-v", "warning"},
                                        {"-of", "json", "-show_entries",
                                         "format=format_name,start_time,duration,probe_score:"
                                         "stream=index,codec_type,codec_name,start_time,"
                                         "duration:stream_disposition=default"});
    is_installed = result.status != ProcessResult::kNotInstalled;
    if (!result.ok()) return;
    const Json found = parse_json(repair_utf8(result.output), "ffprobe's output");
    const Json format = found.value("format", Json::object());
    is_sure = format.value("probe_score", 0) > kScoreOfAGuess;
    is_duration_a_guess = result.errors.find("Estimating duration") != std::string::npos;
    container = format.value("format_name", "");
    file_start = number_under(format, "start_time");
    has_several_streams = found.value("streams", Json::array()).size() > 1;
    bool has_default = false;
    for (const Json& stream : found.value("streams", Json::array())) {
      if (stream.value("codec_type", "") != "audio") {
        other_codecs.push_back(stream.value("codec_name", ""));
        continue;
      }
      const bool is_default = stream.value("/disposition/default"_json_pointer, 0) == 1;
      if (track.has_value() && (has_default || !is_default)) continue;
      has_default = is_default;
      track = stream.value("index", 0);
      track_start = number_under(stream, "start_time");
      seconds = number_under(stream.contains("duration") ? stream : format, "duration");
    }
    // Matroska states the time of its end, and its clock may start anywhere.
    if (container.starts_with("matroska")) seconds -= file_start;
  }

  bool is_installed = false;
  bool is_sure = false;
  bool has_several_streams = false;
  std::string container;
  bool is_duration_a_guess = false;
  std::optional<int> track;  ///< the default one for audio, or else the first
  double file_start = 0;
  double track_start = 0;  ///< the file's, if ffprobe did not read as far as the track
  double seconds = 0;      ///< 0 if the file does not say
  std::vector<std::string> other_codecs;
};

/// What ffprobe finds at `pointer` when it reads the track's packets.
Json probe_packets(const std::string& url, const Probe& probe, std::vector<std::string> options,
                   const Json::json_pointer& pointer) {
  options.insert(options.end(), {"-of", "json", "-select_streams", std::to_string(*probe.track)});
  const ProcessResult result = run_on(url, {"ffprobe", "-v", "error"}, options);
  if (!result.ok()) return Json::object();
  return parse_json(repair_utf8(result.output), "ffprobe's output").value(pointer, Json::object());
}

/// The seconds from the file's start to the track's.
double lead_of(const std::string& url, const Probe& probe) {
  if (!probe.has_several_streams) return 0;
  const Json first =
      probe_packets(url, probe, {"-read_intervals", "%+#1", "-show_entries", "packet=pts_time"},
                    "/packets/0"_json_pointer);
  // Packets that only prime the codec lie before the track's start.
  return std::max(probe.track_start, number_under(first, "pts_time")) - probe.file_start;
}

/// ffmpeg does not complain of an MP4 that is cut between two packets, but its index lists them
/// all.
bool lacks_packets(const std::string& url, const Probe& probe, double decoded_seconds) {
  if (!probe.container.starts_with("mov,") || decoded_seconds >= probe.seconds - kSlackSeconds)
    return false;
  const Json counts = probe_packets(
      url, probe, {"-count_packets", "-show_entries", "stream=nb_frames,nb_read_packets"},
      "/streams/0"_json_pointer);
  return number_under(counts, "nb_read_packets") < number_under(counts, "nb_frames");
}

/// The last complaint that is not about a picture. A broadcast's first frames are never whole.
std::string damage_in(const ProcessResult& result, const Probe& probe) {
  static const Regex line(R"([^\n]+)");
  const std::string errors = repair_utf8(result.errors);
  std::string damage;
  for (const std::string_view complaint : line.find_all(errors)) {
    // The filters' clock starts again when the rate changes, and FLAC stores no times.
    if (complaint.find("increasing dts to muxer") != std::string_view::npos) continue;
    const auto is_from = [&](const std::string& codec) {
      return complaint.starts_with("[" + codec + " @") || complaint.starts_with("[NULL @");
    };
    if (std::ranges::none_of(probe.other_codecs, is_from)) damage = complaint;
  }
  return damage;
}

double seconds_in(const fs::path& flac) {
  if (!fs::exists(flac)) return 0;
  ByteRange bytes(flac, /*offset=*/0, /*bytes=*/-1);
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> sound(bytes.open(info), sf_close);
  const bool has_length = sound && info.frames != SF_COUNT_MAX;
  return has_length ? static_cast<double>(info.frames) / info.samplerate : 0;
}

/// They end the audio at `limit`, since a recording that was streamed states no duration. ffmpeg
/// starts them afresh whenever the rate or the channels change.
std::string timeline_filters(const Probe& probe, double limit) {
  // These only count samples, so ffmpeg finds gaps that are none where two streams meet.
  constexpr auto kWithoutTimestamps =
      std::to_array<std::string_view>({"aac", "ac3", "eac3", "loas", "mp3", "ogg"});
  // A gap is filled in memory, so a wild timestamp is bounded first.
  const std::string clock =
      std::ranges::count(kWithoutTimestamps, probe.container) > 0
          ? "asetpts=N/SR/TB"
          : fmt::format("asetpts='min(PTS,{:f}/TB)',aresample=async=1", limit);
  return fmt::format("{},atrim=duration={:f}", clock, limit);
}

/// It is a pass of its own, since among the timeline's filters it would recur with each restart.
ProcessResult prepend_silence(const fs::path& flac, double seconds) {
  constexpr double kMillisecondsPerSecond = 1000;
  const ScratchFile sound(flac.string() + ".sound");
  fs::rename(flac, sound.path);
  return run_on("file:" + sound.path.string(), {"ffmpeg", "-nostdin", "-v", "error"},
                {"-af", fmt::format("adelay={:.0f}:all=1", kMillisecondsPerSecond * seconds), "-f",
                 "flac", "file:" + flac.string()});
}

/// Returns the sign of damage, if there is any.
std::string write_flac(const std::string& url, const AudioSource& source, const fs::path& to) {
  constexpr double kLongestWithSegments = 48 * 3600;
  constexpr double kLeastLeadSeconds = 0.05;  // less is a codec's delay
  const auto refuse = [&](std::string_view reason) {
    throw InputError("cannot read the audio in {}: {}", source.path, reason);
  };
  const Probe probe(url);
  if (!probe.is_installed)
    refuse(
        "it is damaged, or of a format that needs ffmpeg on PATH. Install that, or convert it to "
        "WAV or FLAC");
  if (!probe.track.has_value())
    refuse(probe.is_sure && !probe.other_codecs.empty()
               ? "it has no audio track"
               : "its format is unknown, or its header is damaged. Convert it to WAV or FLAC");

  const bool is_short_segment = source.end >= 0 && source.end - source.start <= kMaxAudioSeconds;
  const double latest_end =
      is_short_segment ? kLongestWithSegments : source.start + kMaxAudioSeconds;
  const std::string limit = fmt::format("the limit is {} s; list segments of it", kMaxAudioSeconds);
  if (!probe.is_duration_a_guess && probe.seconds > latest_end + kSlackSeconds)
    refuse(fmt::format("it lasts {:.0f} s, and {}", probe.seconds - source.start, limit));
  // By default, ffmpeg takes a long dropout in a broadcast for a jump of its clock.
  const ProcessResult result = run_on(
      url,
      {"ffmpeg", "-nostdin", "-v", "repeat+error", "-dts_delta_threshold",
       fmt::format("{}", kMaxAudioSeconds)},
      {"-map", fmt::format("0:{}", *probe.track), "-af",
       timeline_filters(probe, latest_end + kSlackSeconds), "-f", "flac", "file:" + to.string()});
  const double seconds = seconds_in(to);
  const double lead = lead_of(url, probe);
  if (lead + seconds > latest_end) refuse("it is too long, and " + limit);
  if (!result.ok() || seconds == 0)
    refuse("ffmpeg says: " + (result.complaint.empty() ? "it holds no audio" : result.complaint));
  if (lead >= kLeastLeadSeconds) {
    const ProcessResult delayed = prepend_silence(to, lead);
    if (!delayed.ok()) refuse("ffmpeg says: " + delayed.complaint);
  }
  if (lacks_packets(url, probe, seconds))
    return fmt::format("It holds {:.2f} s of the {:.2f} s that it states", seconds, probe.seconds);
  const std::string damage = damage_in(result, probe);
  return damage.empty() ? "" : "ffmpeg says: " + damage;
}

void write_parts(ByteRange& bytes, const std::vector<ByteSpan>& parts, const fs::path& to) {
  constexpr int64_t kBlockBytes = 1 << 20;
  File file(to, File::Mode::create);
  for (const ByteSpan& part : parts) {
    for (int64_t at = part.start; at < part.end; at += kBlockBytes)
      file.write(bytes.text(at, std::min(kBlockBytes, part.end - at)));
  }
}

}  // namespace

bool has_audio_track(const fs::path& file) {
  const Probe probe("file:" + fs::absolute(file).string());
  return probe.is_sure && probe.track.has_value();
}

ConvertedAudio convert_with_ffmpeg(const AudioReader& reader, const fs::path& path,
                                   const AudioSource& source, ByteRange& bytes) {
  const auto url_of = [&](const fs::path& file) {
    return fmt::format("subfile,,start,{},end,{},,:file:{}", source.offset,
                       source.offset + bytes.size(), fs::absolute(file).string());
  };
  const std::string cell =
      source.in_row_group() ? fmt::format("{} {} {}", source.column, source.row_group, source.row)
                            : "";
  const std::string identity = "on its own timeline: " + url_of(path) + file_stamp(path) + cell;
  const fs::path salvaged = path_in_cache(reader.cache, identity).concat(".salvaged");
  const auto convert = [&](const fs::path& to) {
    // ffmpeg takes the tags between joined MP3 files for damage, so it gets a copy without them.
    std::vector<ByteSpan> parts = parts_of_joined_mp3(bytes);
    // ffmpeg must be able to seek, so a cell becomes a file for the while.
    if (parts.empty() && source.in_row_group()) parts = {{0, bytes.size()}};
    const ScratchFile copy(to.string() + ".input");
    if (!parts.empty()) write_parts(bytes, parts, copy.path);
    const std::string damage = write_flac(
        parts.empty() ? url_of(path) : "file:" + fs::absolute(copy.path).string(), source, to);
    if (damage.empty()) return;
    if (reader.salvages) fs::rename(to, salvaged);
    throw InputError("cannot read the audio in {}: it is truncated or damaged. {}", source.path,
                     damage);
  };
  const auto was_salvaged = [&] { return reader.salvages && fs::exists(salvaged); };
  try {
    if (!was_salvaged()) return {make_once(reader.cache, identity, convert)};
  } catch (const InputError&) {
    if (!was_salvaged()) throw;
  }
  return {salvaged, /*is_salvaged=*/true};
}

}  // namespace shardvox::data
