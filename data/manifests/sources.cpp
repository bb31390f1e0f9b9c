#include "data/manifests/sources.h"

#include <glob.h>
#include <unistd.h>

#include "data/arrow/arrow_file.h"
#include "data/audio/ffmpeg.h"
#include "data/manifests/folders.h"
#include "data/manifests/readers/kaldi.h"
#include "data/manifests/readers/lhotse.h"
#include "data/manifests/readers/shard.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

bool is_pattern(const fs::path& path) {
  return path.string().find('*') != std::string::npos && !present(path);
}

/// Only * is special, since brackets and braces occur in the names of folders.
std::vector<fs::path> matches_of(const fs::path& pattern) {
  static const Regex special(R"([\\?\[])");
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (glob(special.replace(pattern.string(), "\\$0").c_str(), GLOB_NOSORT, nullptr, &found) != 0)
    throw InputError("no file matches {}", pattern.string());
  std::vector<fs::path> files(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(files);
  return files;
}

/// The files that a text names, if it is a list of files.
std::vector<fs::path> listed_files(const fs::path& path, const ManifestConfig& config) {
  TextStream stream(path);
  if (holds_json(stream)) return {};
  std::vector<fs::path> bases = bases_of(path, config);
  bases.push_back(path.parent_path());
  std::vector<fs::path> files;
  while (const auto line = stream.line()) {
    const std::string name = portable(line->text);
    if (is_url(name) && name.find_first_of(",\t;") == std::string::npos)
      throw InputError(
          "{}:{}: {:.200} is a URL; download the file or mount its store, and list its path",
          path.string(), line->line, name);
    if (files.empty()) {
      std::erase_if(bases, [&](const fs::path& base) { return !present(as_on_disk(base / name)); });
      if (bases.empty()) return {};
    }
    files.push_back(as_on_disk(bases.front() / name).lexically_normal());
  }
  return files;
}

/// What a file is, if its kind comes in numbers.
std::optional<Source::Kind> kind_of_part(const fs::path& file, const ManifestConfig& config) {
  if (fs::is_directory(file)) return std::nullopt;
  if (config.audio_only && has_audio_name(file)) return Source::Kind::audio;
  if (is_arrow_or_parquet(file)) return Source::Kind::row_groups;
  if (is_tar(file)) return Source::Kind::tars;
  return std::nullopt;
}

Source source_of_list(std::vector<fs::path> files, const ManifestConfig& config) {
  const Source::Kind kind = kind_of_part(files.front(), config).value_or(Source::Kind::manifests);
  return {kind, std::move(files)};
}

bool has_row_group_name(const fs::path& file) {
  // The results of Dataset.map() lie beside a saved data set.
  return (file.extension() == ".parquet" || file.extension() == ".arrow") &&
         !file.filename().string().starts_with("cache-");
}

bool has_tar_name(const fs::path& file) {
  return file.extension() == ".tar" || file.stem().extension() == ".tar";
}

Source source_of_folder(const fs::path& folder, const ManifestConfig& config) {
  std::vector<fs::path> audio = recordings_in(folder);
  if (config.audio_only && !audio.empty()) return {Source::Kind::audio, std::move(audio)};
  Source shards{Source::Kind::row_groups, files_in(folder, has_row_group_name)};
  // Beside audio, tars are what it was unpacked from.
  if (shards.files.empty() && audio.empty())
    shards = {Source::Kind::tars, files_in(folder, has_tar_name)};
  if (shards.files.empty())
    return config.audio_only ? Source{Source::Kind::audio}
                             : Source{Source::Kind::text_folder, {folder}};
  require_one_series(folder, shards.files);
  return shards;
}

bool is_manifest_by_name(const fs::path& file) {
  const std::string name = file.filename();
  return name == "tarred_audio_manifest.json" || is_recording_list(file) ||
         (name.find("supervisions") != std::string::npos && find_supervised_recordings(file));
}

/// Whether a file starts as text does, in any encoding, so that a wrong one is reported as such.
bool starts_as_text(std::string_view head) {
  constexpr std::string_view kSphereHeader = "NIST_1A";  // audio whose first kilobyte is text
  constexpr char kEscape = '\x1B';  // of a terminal's colours, in pasted transcripts
  const auto is_binary = [](unsigned char byte) {
    return byte < ' ' && std::isspace(byte) == 0 && byte != kEscape;
  };
  if (head.empty() || head.starts_with(kSphereHeader)) return false;
  return has_utf16_mark(head) || std::ranges::none_of(head, is_binary);
}

bool holds_manifest(const fs::path& file) {
  constexpr std::size_t kHeadBytes = 256;
  ArchiveReader stream(file, ArchiveReader::Kind::stream);
  if (stream.compressed()) return true;
  std::string head(kHeadBytes, '\0');
  head.resize(stream.read(head));
  return starts_as_text(head) || is_arrow_or_parquet(file) || is_tar(file);
}

}  // namespace

bool is_manifest(const fs::path& path) {
  const fs::path own = as_on_disk(path);
  std::error_code absent;
  if (fs::is_directory(own, absent)) return true;
  if (is_url(own.native()) || has_audio_name(own)) return false;
  if (is_pattern(own)) return true;
  // Looking into a pipe would use up its content.
  if (!fs::is_regular_file(own, absent) || access(own.c_str(), R_OK) != 0) return false;
  try {
    return holds_manifest(own);
  } catch (const InputError&) {
    return true;  // its compression is damaged, and only manifests are compressed
  }
}

std::vector<fs::path> recordings_in(const fs::path& folder) {
  // ffprobe takes too long for each file, so a suffix is judged by its first files. One that is
  // damaged says nothing of the others, but many with no sound are pictures or features.
  constexpr int kMostFailedProbes = 16;
  struct Verdict {
    std::optional<bool> is_media;
    int failed_probes = 0;
  };
  std::map<fs::path, Verdict> by_suffix;
  return files_in(folder, [&](const fs::path& file) {
    if (has_audio_name(file)) return true;
    std::error_code absent;
    if (!fs::is_regular_file(file, absent)) return false;
    Verdict& verdict = by_suffix[file.extension()];
    if (verdict.is_media.has_value()) return *verdict.is_media;
    if (fs::is_empty(file, absent)) return false;
    const bool is_text = is_manifest(file);
    const bool is_media = !is_text && has_audio_track(file);
    if (is_text || is_media || ++verdict.failed_probes == kMostFailedProbes)
      verdict.is_media = is_media;
    return is_media;
  });
}

fs::path manifest_in(const fs::path& path, const ManifestConfig& config) {
  if (path.filename() == "wav.scp") return path.parent_path();
  if (!fs::is_directory(path) || present(path / "wav.scp")) return path;
  std::vector<std::string> found;
  for (const fs::directory_entry& entry : visible_entries(path)) {
    const std::string name = lower_case(entry.path().filename().string());
    if (name == "metadata.csv" || name == "metadata.jsonl") return entry.path();
    if (is_manifest_by_name(entry.path())) found.push_back(entry.path().filename());
  }
  if (found.empty() || (config.audio_only && !recordings_in(path).empty())) return path;
  if (found.size() > 1)
    throw InputError("{} holds several manifests; name one of {}", path.string(), list_some(found));
  return path / found.front();
}

Source find_source(const fs::path& path, const ManifestConfig& config) {
  if (is_pattern(path)) return source_of_list(matches_of(path), config);
  if (fs::is_directory(path)) {
    if (present(path / "wav.scp")) return {Source::Kind::kaldi, {path / "wav.scp"}};
    return source_of_folder(path, config);
  }
  if (present(path) && !fs::is_regular_file(path))
    throw InputError("{} is a pipe or a device; save the manifest to a file", path.string());
  if (const std::optional<Source::Kind> kind = kind_of_part(path, config)) return {*kind, {path}};
  if (const auto pair = find_supervised_recordings(path))
    return {Source::Kind::supervisions, {pair->recordings, pair->supervisions}};
  if (std::vector<fs::path> listed = listed_files(path, config); !listed.empty())
    return source_of_list(std::move(listed), config);
  return {is_recording_list(path) ? Source::Kind::kaldi : Source::Kind::text, {path}};
}

std::vector<fs::path> bases_of(const fs::path& manifest, const ManifestConfig& config) {
  if (!config.audio_root.empty()) return {config.audio_root};
  const fs::path folder = fs::is_directory(manifest) ? manifest : manifest.parent_path();
  std::vector<fs::path> found{folder, folder.parent_path()};
  if (std::ranges::count(found, fs::current_path()) == 0) found.push_back(fs::current_path());
  // Common Voice's scripted speech, and its spontaneous speech.
  if (present(folder / "clips")) found.insert(found.begin() + 1, folder / "clips");
  if (present(folder / "audios")) found.push_back(folder / "audios");
  return found;
}

std::string portable(std::string_view written) {
  std::string path(trim(written));
  if (path.find('/') == std::string::npos) std::ranges::replace(path, '\\', '/');
  return path;
}

fs::path as_on_disk(const fs::path& path) {
  const std::string& text = path.native();
  if (is_ascii(text) || valid_utf8_length(text) < text.size() || present(path)) return path;
  fs::path found;
  for (const fs::path& part : path) {
    const std::array<fs::path, 3> spellings{
        found / part, found / to_nfc(part.native()),
        found / normalize_unicode(part.native(), NormalForm::nfd)};
    const auto* spelling = std::ranges::find_if(spellings, present);
    if (spelling == spellings.end()) return path;
    found = *spelling;
  }
  return found;
}

}  // namespace shardvox::data
