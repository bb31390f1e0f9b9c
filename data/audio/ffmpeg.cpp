#include "data/audio/ffmpeg.h"

#include <algorithm>
#include <array>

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
double seconds_under(const Json& object, const char* key) {
  return std::strtod(object.value(key, "0").c_str(), nullptr);
}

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
    is_ogg = format.value("format_name", "") == "ogg";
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
      lead = seconds_under(stream, "start_time") - seconds_under(format, "start_time");
      seconds = seconds_under(stream.contains("duration") ? stream : format, "duration");
    }
  }

  bool is_installed = false;
  bool is_sure = false;
  bool is_ogg = false;
  bool is_duration_a_guess = false;
  std::optional<int> track;  ///< the default one for audio, or else the first
  double lead = 0;           ///< the seconds from the file's start to the track's
  double seconds = 0;        ///< 0 if the file does not say
  std::vector<std::string> other_codecs;
};

/// The last complaint that is not about a picture. A broadcast's first frames are never whole.
std::string damage_in(const ProcessResult& result, const Probe& probe) {
  static const Regex line(R"([^\n]+)");
  const std::string errors = repair_utf8(result.errors);
  std::string damage;
  for (const std::string_view complaint : line.find_all(errors)) {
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

/// They end the audio a little after `latest_end`, since a recording that was streamed states no
/// duration.
std::string timeline_filters(const Probe& probe, double latest_end) {
  constexpr double kLeastLeadSeconds = 0.05;  // less is a codec's delay
  constexpr double kMillisecondsPerSecond = 1000;
  const double limit = latest_end + kSlackSeconds;
  // A gap is filled in memory, so a wild timestamp is bounded first.
  std::string filters = fmt::format("asetpts='min(PTS,{:f}/TB)',aresample=async=1", limit);
  // Ogg's own clock is a count of samples, and ffmpeg finds gaps that are none between its streams.
  if (probe.is_ogg) filters = "asetpts=N/SR/TB";
  if (probe.lead >= kLeastLeadSeconds)
    filters +=
        fmt::format(",adelay={:.0f}:all=1", kMillisecondsPerSecond * std::min(probe.lead, limit));
  return filters + fmt::format(",atrim=duration={:f}", limit);
}

/// Returns ffmpeg's complaint if the audio is damaged.
std::string write_flac(const std::string& url, const AudioSource& source, const fs::path& to) {
  constexpr double kLongestWithSegments = 48 * 3600;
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
  const ProcessResult result =
      run_on(url, {"ffmpeg", "-nostdin", "-v", "repeat+error"},
             {"-map", fmt::format("0:{}", *probe.track), "-af", timeline_filters(probe, latest_end),
              "-f", "flac", "file:" + to.string()});
  const double seconds = seconds_in(to);
  if (seconds > latest_end) refuse("it is too long, and " + limit);
  if (!result.ok() || seconds == 0)
    refuse("ffmpeg says: " + (result.complaint.empty() ? "it holds no audio" : result.complaint));
  return damage_in(result, probe);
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
  const std::string identity = "on its timeline: " + url_of(path) + file_stamp(path) + cell;
  const fs::path salvaged = path_in_cache(reader.cache, identity).concat(".salvaged");
  const auto convert = [&](const fs::path& to) {
    // ffmpeg must be able to seek, so a cell becomes a file for the while.
    const auto remove = [](const fs::path* file) {
      std::error_code absent;
      fs::remove(*file, absent);
    };
    const fs::path copy = to.string() + ".input";
    const std::unique_ptr<const fs::path, decltype(remove)> removal(&copy, remove);
    if (source.in_row_group()) File(copy, File::Mode::create).write(bytes.text(0, bytes.size()));
    const std::string damage = write_flac(url_of(source.in_row_group() ? copy : path), source, to);
    if (damage.empty()) return;
    if (reader.salvages) fs::rename(to, salvaged);
    throw InputError("cannot read the audio in {}: it is truncated or damaged. ffmpeg says: {}",
                     source.path, damage);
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
