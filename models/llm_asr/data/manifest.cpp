#include "models/llm_asr/data/manifest.h"

#include <algorithm>
#include <ranges>

#include "engine/base/hash.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "models/llm_asr/text/error_rate.h"

namespace shardvox::asr {
namespace {

/// A digit string such as a key or a spoken number is often saved as a JSON number.
std::string text_field(const JsonObject& line, const std::string& key) {
  const Json& value = line.at(key);
  if (value.is_number_integer()) return value.dump();
  if (!value.is_string()) line.refuse(key, "expected a string");
  if (value.get_ref<const std::string&>().find('\0') != std::string::npos)
    line.refuse(key, "it holds a NUL character");
  return value;
}

Utterance read_line(const JsonObject& line) {
  if (!line.has("source"))
    throw InputError(
        R"({}: "source" is missing. A line looks like {{"key": "u1", "source": "u1.wav", "target": "open the gate"}})",
        line.where());
  Utterance utterance{"", text_field(line, "source"), text_field(line, "target"), line.where()};
  utterance.key = line.has("key") ? text_field(line, "key") : utterance.audio;
  if (utterance.audio.find("://") != std::string::npos)
    utterance.refuse("\"source\" is a URL; download the audio and give its path");
  if (tidy_spaces(utterance.text).empty())
    utterance.refuse("\"target\" is empty; give the transcript, or remove the line");
  return utterance;
}

/// One base serves the whole manifest, so that two folders' files are never mixed up.
void locate_audio(Corpus& corpus, const fs::path& manifest, const fs::path& audio_root) {
  const auto first = std::ranges::find_if(
      corpus, [](const Utterance& each) { return fs::path(each.audio).is_relative(); });
  if (first == corpus.end()) return;
  const fs::path folder = fs::absolute(manifest).parent_path();
  const std::vector<std::string> bases =
      audio_root.empty()
          ? std::vector<std::string>{folder, folder.parent_path(), fs::current_path()}
          : std::vector<std::string>{audio_root};
  std::error_code error;
  const auto base = std::ranges::find_if(
      bases, [&](const fs::path& each) { return fs::exists(each / first->audio, error); });
  if (base == bases.end())
    first->refuse(fmt::format("{} is not in {}. Correct the path, or set data.audio_root",
                              first->audio, fmt::join(bases, " or ")));
  for (Utterance& each : corpus) each.audio = fs::path(*base) / each.audio;
}

}  // namespace

void Utterance::refuse(std::string_view reason) const {
  throw InputError("{}{}{}", where, where.empty() ? "" : ": ", reason);
}

void Utterance::measure() {
  try {
    samples = count_samples(audio);
  } catch (const InputError& error) {
    refuse(error.what());
  }
}

std::vector<float> Utterance::read() const {
  try {
    std::vector<float> values = read_audio(audio);
    if (std::ssize(values) != samples) throw InputError("{} changed during the run", audio);
    return values;
  } catch (const InputError& error) {
    refuse(error.what());
  }
}

Corpus read_manifest(const fs::path& path, const fs::path& audio_root) {
  std::string text = read_text(path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  Corpus corpus;
  int64_t number = 0;
  int64_t prompts = 0;
  for (const auto range : std::views::split(text, '\n')) {
    const std::string_view content(range.begin(), range.end());
    const std::string where = fmt::format("{}:{}", path.string(), ++number);
    if (content.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const JsonObject line(parse_json(content, where), where);
    corpus.push_back(read_line(line));
    prompts += line.has("prompt") ? 1 : 0;
  }
  if (corpus.empty()) throw InputError("{} holds no utterances", path.string());
  if (prompts > 0)
    log::warn("{}: {} lines have a \"prompt\", which is not used; all get model.prompt",
              path.string(), prompts);
  locate_audio(corpus, path, audio_root);
  return corpus;
}

std::string fingerprint(const Corpus& corpus) {
  Hasher hasher;
  for (const Utterance& each : corpus) {
    hasher.add(each.key);
    hasher.add(fs::path(each.audio).filename().string());
    hasher.add(each.text);
    hasher.add(std::to_string(each.samples));
  }
  return fmt::format("{} utterances with the checksum {}", corpus.size(), to_hex(hasher.digest()));
}

}  // namespace shardvox::asr
