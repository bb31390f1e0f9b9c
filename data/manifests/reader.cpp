#include "data/manifests/reader.h"

#include <charconv>
#include <cmath>

#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {

void ManifestConfig::describe(Settings& settings) {
  settings.add("data.audio_root", audio_root,
               "Where relative audio paths start. By default the manifest's folder, its parent or "
               "the working folder, whichever has the first file.");
  roles.describe(settings);
  settings
      .add("data.channel", channel,
           "The channel to take, from 0, where the manifest names none. By default all are mixed.")
      .between(0, 1023);
  settings.add("data.text_suffix", text_suffix,
               "In a folder of audio, how the name of each transcript's file ends, such as "
               "`.nl.txt`. By default `.txt` or `.lab`, or else a lone ending that is usual for "
               "transcripts.");
  settings.add("data.allow_commands", allow_commands,
               "Run the shell commands in Kaldi and Lhotse manifests.");
  settings.add("data.allow_empty", allow_empty,
               "An empty transcript means that there is no speech. Otherwise it is an error.");
  settings
      .add("data.clean", cleanup,
           "Changes to the transcripts: any of `tags`, `nfkc`, `lowercase`, `punctuation` and "
           "`chinese_spaces`.")
      .form = Settings::Form::words;
  settings.add(
      "data.trust_manifest", trust_manifest,
      "Take the data as it is read, even if it looks misread: transcripts that are paths, "
      "unused times or texts, markup, AISHELL's spaces, and silent or out-of-range audio.");
  settings.declare(Effect::input, {"data.audio_root"});
  settings.declare(Effect::resolved, {"data.channel", "data.text_suffix", "data.allow_",
                                      "data.clean", "data.trust_manifest"});
}

void fill_or_note(Utterance& utterance, const std::function<void()>& fill) {
  if (!utterance.problem.empty()) return;
  try {
    fill();
  } catch (const InputError& error) {
    utterance.problem = error.what();
  }
}

void require_utf8(std::string_view text) {
  if (valid_utf8_length(text) < text.size())
    throw InputError(
        "this is not UTF-8 text. If it is GBK or a Windows code page, save the file as UTF-8");
}

bool present(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

bool holds_json(TextStream& stream) {
  const std::string_view start = trim(stream.peek());
  return start.starts_with('{') || start.starts_with('[');
}

std::optional<double> to_number(std::string_view text) {
  text = trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string_view take_key(std::string_view& line) {
  line = trim(line);
  std::size_t end = std::min(line.find_first_of(" \t"), line.size());
  std::size_t next = end;
  for (const std::string_view space : {"\u3000", "\u00A0"}) {
    if (const std::size_t at = line.substr(0, end).find(space); at != std::string_view::npos) {
      end = at;
      next = at + space.size();
    }
  }
  const std::string_view key = line.substr(0, end);
  line = trim(line.substr(next));
  return key;
}

double parse_number(std::string_view text, std::string_view name) {
  if (const std::optional<double> value = to_number(text)) return *value;
  throw InputError("{} is \"{:.40}\"; expected a number such as 1.5", name, trim(text));
}

void set_segment(Utterance& utterance, double start, double end) {
  if (start < 0 || (end >= 0 && end <= start))
    throw InputError("the segment from {} to {} s holds no audio", start, end);
  utterance.audio.start = start;
  utterance.audio.end = end;
  if (end >= 0) set_stated_seconds(utterance, (end - start) / utterance.audio.speed);
}

void set_stated_seconds(Utterance& utterance, double seconds) {
  utterance.samples =
      seconds > 0 && seconds <= kMaxAudioSeconds ? std::llround(seconds * kSampleRate) : 0;
}

void set_channel(Utterance& utterance, double channel) {
  if (channel < 0 || channel > 1023 || channel != std::floor(channel))
    throw InputError("the channel is {}; expected a whole number from 0", channel);
  utterance.audio.channel = static_cast<int64_t>(channel);
}

void set_speed(AudioSource& audio, double speed) {
  constexpr double kMostFactor = 4;
  if (speed < 1 / kMostFactor || speed > kMostFactor || std::isnan(speed))
    throw InputError("the speed is {}; expected {} to {}", speed, 1 / kMostFactor, kMostFactor);
  audio.speed = speed;
}

ChunkReader read_in_chunks(std::vector<ParsedUtterance> utterances, ParseReport found,
                           const std::function<void(ParsedUtterance&)>& finish) {
  const auto all = std::make_shared<const std::vector<ParsedUtterance>>(std::move(utterances));
  return [all, found = std::move(found), finish, next = std::size_t{0}]() mutable -> Chunk {
    const std::size_t first = next;
    next = std::min(all->size(), first + kChunkRecords);
    if (first == next) return {};
    return [all, first, end = next, found = first == 0 ? found : ParseReport(),
            finish](ParseReport& report) {
      report.add(found);
      const auto some = std::span(*all).subspan(first, end - first);
      std::vector<ParsedUtterance> chunk(some.begin(), some.end());
      for (ParsedUtterance& utterance : chunk) fill_or_note(utterance, [&] { finish(utterance); });
      return chunk;
    };
  };
}

}  // namespace shardvox::data
