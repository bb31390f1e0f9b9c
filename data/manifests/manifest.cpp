#include "data/manifests/manifest.h"

#include <algorithm>

#include "data/manifests/audio_list.h"
#include "data/manifests/json_records.h"
#include "data/manifests/kaldi.h"
#include "data/manifests/shard.h"
#include "data/manifests/table.h"
#include "engine/base/ascii.h"

namespace shardvox::data {
namespace {

constexpr std::size_t kPathsTried = 100;

bool is_url(std::string_view path) {
  return path.find("://") != std::string_view::npos && path.find(':') < path.find('/');
}

bool is_json(io::TextStream& stream) {
  const std::string_view start = trim(stream.peek());
  return start.starts_with('{') || start.starts_with('[');
}

bool present(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

/// A path written on Windows has only backslashes.
std::string portable(std::string_view written) {
  std::string path(trim(written));
  if (path.find('/') == std::string::npos) std::ranges::replace(path, '\\', '/');
  return path;
}

std::vector<fs::path> bases(const fs::path& manifest, const ManifestConfig& config) {
  if (!config.audio_root.empty()) return {config.audio_root};
  const fs::path folder = fs::is_directory(manifest) ? manifest : manifest.parent_path();
  std::vector<fs::path> found{folder, folder.parent_path(), fs::current_path()};
  if (present(folder / "clips")) found.insert(found.begin() + 1, folder / "clips");  // Common Voice
  return found;
}

/// The files that `path` names, if it is a list of files.
std::vector<fs::path> listed_files(const fs::path& path, const ManifestConfig& config) {
  if (fs::is_directory(path)) return {};
  if (is_tar(path) || (config.audio_only && has_audio_name(path))) return {path};
  io::TextStream stream(path);
  if (is_json(stream)) return {};
  std::vector<fs::path> places = bases(path, config);
  places.push_back(path.parent_path());
  std::vector<fs::path> files;
  while (const auto line = stream.line()) {
    const std::string name = portable(line->text);
    if (is_url(name) && name.find_first_of(",\t;") == std::string::npos)
      throw InputError(
          "{}:{}: {:.200} is a URL; download the file or mount its store, and list its path",
          path.string(), line->line, name);
    if (files.empty()) {
      std::erase_if(places, [&](const fs::path& place) { return !present(place / name); });
      if (places.empty()) return {};
    }
    files.push_back((places.front() / name).lexically_normal());
  }
  return files;
}

bool is_kaldi(const fs::path& folder) {
  return present(folder / "wav.scp");
}

/// Whether a list of files names audio, rather than tars or manifests.
bool lists_audio(const std::vector<fs::path>& files, const ManifestConfig& config) {
  return config.audio_only && !files.empty() && has_audio_name(files.front());
}

fs::path in_folder(const fs::path& path, const ManifestConfig& config) {
  if (path.filename() == "wav.scp") return path.parent_path();
  if (!fs::is_directory(path) || is_kaldi(path)) return path;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const std::string name = lower_case(entry.path().filename().string());
    if (name == "metadata.csv" || name == "metadata.jsonl") return entry.path();
  }
  if (config.audio_only) return path;
  throw InputError("{} has no wav.scp or metadata.csv; name the manifest itself", path.string());
}

ChunkReader open_reader(const fs::path& path, const ManifestConfig& config, const fs::path& cache) {
  if (fs::is_directory(path))
    return is_kaldi(path) ? read_kaldi(path, config) : read_audio_list(audio_files_in(path));
  std::vector<fs::path> listed = listed_files(path, config);
  if (lists_audio(listed, config)) return read_audio_list(std::move(listed));
  if (!listed.empty()) {
    return [shards = std::move(listed), cache, next = std::size_t{0}]() mutable -> Chunk {
      if (next == shards.size()) return {};
      const auto& shard = shards[next];
      next += 1;
      return [shard, cache] { return read_shard(shard, cache); };
    };
  }
  const auto stream = std::make_shared<io::TextStream>(path);
  return is_json(*stream) ? read_json(stream, config) : read_table(stream, config);
}

void take_language(Utterance& utterance) {
  constexpr std::string_view kLead = "language ";
  constexpr std::string_view kMark = "<asr_text>";
  const std::string_view text = trim(utterance.text);
  const std::size_t mark = text.find(kMark);
  if (!text.starts_with(kLead) || mark == std::string_view::npos) return;
  utterance.language = trim(text.substr(kLead.size(), mark - kLead.size()));
  utterance.text = std::string(text.substr(mark + kMark.size()));
}

void complete_text(Utterance& utterance, const ManifestConfig& config) {
  take_language(utterance);
  utterance.text = config.cleanup(trim(utterance.text));
  const auto visible = [](char letter) { return letter > ' ' && letter < '\x7F'; };
  if (std::ranges::any_of(utterance.text, visible) || !tidy_spaces(utterance.text).empty()) return;
  utterance.text.clear();
  // A text that is absent may be under another key, so it never counts as no speech.
  if (config.audio_only || (config.allow_empty && utterance.has_text)) return;
  throw InputError(
      "the transcript is missing or empty; give one, or remove the utterance. For audio with no "
      "speech, give an empty one and set data.allow_empty=true");
}

void complete(Utterance& utterance, const ManifestConfig& config, const fs::path& base) {
  AudioSource& audio = utterance.audio;
  if (utterance.key.empty())
    utterance.key = audio.start > 0 ? fmt::format("{}@{}", audio.path, audio.start) : audio.path;
  if (trim(audio.path).empty()) throw InputError("the audio's path is empty");
  if (audio.command && !config.allow_commands)
    throw InputError(
        "the audio comes from the command `{:.200}`. If you trust this manifest, set "
        "data.allow_commands=true",
        audio.path);
  if (!audio.command && is_url(audio.path))
    throw InputError("{:.200} is a URL; download the audio and give its path", audio.path);
  if (!audio.command && !audio.path.starts_with('/'))
    audio.path = base.string() + "/" + portable(audio.path);
  if (audio.channel < 0) audio.channel = config.channel.value_or(-1);
  complete_text(utterance, config);
}

}  // namespace

std::vector<fs::path> expand_manifest(const fs::path& path, const ManifestConfig& config) {
  if (present(path) && !fs::is_directory(path) && !fs::is_regular_file(path))
    throw InputError("{} is a pipe or a device; save the manifest to a file", path.string());
  const fs::path own = in_folder(path, config);
  std::vector<fs::path> listed = listed_files(own, config);
  if (listed.empty() || lists_audio(listed, config)) return {own};
  if (!fs::is_directory(listed.front()) && is_tar(listed.front())) return {own};
  for (fs::path& each : listed) each = in_folder(each, config);
  return listed;
}

std::vector<fs::path> manifest_files(const fs::path& path, const ManifestConfig& config) {
  if (fs::is_directory(path)) {
    if (!is_kaldi(path)) return folders_in(path);
    std::vector files{path / "wav.scp", path / "text", path / "segments", path / "utt2dur",
                      path / "utt2spk"};
    for (const std::string& column : config.columns)
      files.push_back(kaldi_column_file(path, column));
    return files;
  }
  std::vector<fs::path> files = listed_files(path, config);
  files.push_back(path);
  return files;
}

Manifest::Manifest(const fs::path& path, const ManifestConfig& config, const fs::path& cache)
    : config_(config), reader_(open_reader(path, config, cache)), first_(reader_()) {
  if (!first_) throw InputError("{} holds no utterances", path.string());
  find_base(path);
}

/// One base serves the whole manifest, so that two folders' files are never mixed up.
void Manifest::find_base(const fs::path& path) {
  const std::vector<fs::path> places = bases(path, config_);
  base_ = places.front();
  if (!fs::is_directory(path) && !listed_files(path, config_).empty()) return;
  std::size_t tried = 0;
  for (const Utterance& utterance : first_()) {
    const std::string name = portable(utterance.audio.path);
    if (name.empty() || name.starts_with('/') || utterance.audio.command || is_url(name)) continue;
    const auto place =
        std::ranges::find_if(places, [&](const fs::path& each) { return present(each / name); });
    base_found_ = place != places.end();
    if (base_found_) base_ = *place;
    if (base_found_ || ++tried == kPathsTried) break;
  }
  if (!base_found_) tried_ = list_some({places.begin(), places.end()});
}

Chunk Manifest::next() {
  Chunk raw = first_ ? std::move(first_) : reader_();
  first_ = nullptr;
  if (!raw) return {};
  return [raw = std::move(raw), config = config_, base = base_, tried = tried_] {
    std::vector<Utterance> utterances = raw();
    for (Utterance& utterance : utterances) {
      fill_or_note(utterance, [&] {
        const std::string written = utterance.audio.path;
        complete(utterance, config, base);
        if (!tried.empty() && written != utterance.audio.path && !present(utterance.audio.path))
          throw InputError("{} is in none of {}. Correct the path, or set data.audio_root", written,
                           tried);
      });
    }
    return utterances;
  };
}

}  // namespace shardvox::data
