#include "data/manifests/reader.h"

#include <charconv>
#include <cmath>

#include "engine/base/ascii.h"

namespace shardvox::data {

void ManifestConfig::describe(Settings& settings) {
  settings.add("data.audio_root", audio_root,
               "Where relative audio paths start. By default the manifest's folder, its parent or "
               "the working folder, whichever has the first file.");
  settings.add("data.audio_column", audio_column,
               "The column or key with the audio's path, if it is not guessed.");
  settings.add("data.text_column", text_column,
               "The column or key with the transcript, if it is not guessed.");
  settings
      .add("data.channel", channel,
           "The channel to take, from 0, where the manifest names none. By default all are mixed.")
      .between(0, 1023);
  settings.add("data.allow_commands", allow_commands,
               "Run the shell commands in Kaldi and Lhotse manifests.");
  settings.add("data.allow_empty", allow_empty,
               "An empty transcript means that there is no speech. Otherwise it is an error.");
  settings
      .add("data.clean", cleanup,
           "Changes to the transcripts: any of `tags`, `nfkc`, `lowercase`, `punctuation` and "
           "`chinese_spaces`.")
      .form = Settings::Form::words;
}

void fill_or_note(Utterance& utterance, const std::function<void()>& fill) {
  if (!utterance.problem.empty()) return;
  try {
    fill();
  } catch (const InputError& error) {
    // JSON's errors start with a place, which is left empty here.
    const std::string_view reason = error.what();
    utterance.problem = reason.substr(reason.starts_with(": ") || reason.starts_with(", ") ? 2 : 0);
  }
}

void require_utf8(std::string_view text) {
  if (valid_utf8_length(text) < text.size())
    throw InputError(
        "this is not UTF-8 text. If it is GBK or a Windows code page, save the file as UTF-8");
}

double parse_number(std::string_view text, std::string_view name) {
  text = trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !std::isfinite(value))
    throw InputError("{} is \"{:.40}\"; expected a number such as 1.5", name, text);
  return value;
}

void set_segment(Utterance& utterance, double start, double end) {
  if (start < 0 || (end >= 0 && end <= start))
    throw InputError("the segment from {} to {} s holds no audio", start, end);
  utterance.audio.start = start;
  utterance.audio.end = end;
  if (end >= 0) set_stated_seconds(utterance, end - start);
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

}  // namespace shardvox::data
