#include "data/index/index.h"

#include <sys/mman.h>

#include "data/audio/commands.h"
#include "data/index/indexer.h"
#include "data/manifests/manifest.h"
#include "engine/base/files/cache.h"
#include "engine/base/files/file_lock.h"
#include "engine/base/files/shared_reads.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"

namespace shardvox::data {
namespace {

constexpr std::size_t kFilesStamped = 4096;
constexpr std::size_t kFilesRetried = 32;
constexpr int64_t kMaxStoredBytes = 8 * kMaxRecordBytes;  // its fields may each be a line long

fs::path folder_of(const fs::path& manifest, IndexConfig config) {
  const fs::path root = config.root();
  Settings settings;
  config.describe(settings);
  const Json identity{kIndexVersion,
                      manifest,
                      settings.to_json_without({Effect::none}),
                      config.decode,
                      config.salvages,
                      config.manifest.cleanup.case_rules(),
                      config.manifest.audio_only,
                      config.manifest.columns};
  return root / to_hex(hash(dump_json(identity)));
}

IndexState read_state(const fs::path& folder, const std::string& source) {
  try {
    auto state = JsonObject::read(folder / "index.json").json().get<IndexState>();
    const bool moved = !state.working_folder.empty() && state.working_folder != fs::current_path();
    const auto holds = [&](const char* file, int64_t bytes) {
      return bytes >= 0 && fs::file_size(folder / file) >= static_cast<std::uintmax_t>(bytes);
    };
    if (state.source == source && !moved && holds("records", state.totals.record_bytes) &&
        holds("spans", state.totals.utterances * int64_t{sizeof(SpeechSpan)}) &&
        holds("entries", state.totals.utterances * int64_t{sizeof(IndexEntry)}))
      return state;
  } catch (const std::exception&) {
    return {source};  // it is absent or damaged
  }
  return {source};
}

bool lacks_identities(const IndexState& state, const IndexConfig& config) {
  return config.identify && state.totals.unidentified > 0;
}

/// The cause may lie outside the files, as a missing ffmpeg does, so some are tried again.
bool became_readable(const Index& index, const IndexConfig& config) {
  std::vector<std::size_t> unreadable;
  for (std::size_t i = 0; i < index.entries().size(); ++i) {
    if ((index.entries()[i].flags & IndexEntry::kUnreadable) != 0) unreadable.push_back(i);
  }
  for (std::size_t i = 0; i < unreadable.size(); i += unreadable.size() / kFilesRetried + 1) {
    Utterance again;
    try {
      fill_or_note(again, [&] { config.audio_reader().measure(index.at(unreadable[i]).audio); });
    } catch (const std::system_error&) {
      continue;  // it needs converting, and the cache is read-only
    }
    if (again.problem.empty()) return true;
  }
  return false;
}

/// The check looks at thousands of audio files, so ranks that share an index take rank 0's answer.
bool checked_once(const fs::path& folder, const std::function<bool()>& is_current) {
  const std::string answer = SharedReads::of_file(folder / "index.json", "the check of the audio",
                                                  [&] { return dump_json(is_current()); });
  return Json::parse(answer);
}

std::unique_ptr<FileLock> lock_for_building(const fs::path& folder, const fs::path& manifest) {
  const std::string notice = "waiting for another job that is indexing " + manifest.string();
  try {
    fs::create_directories(folder);
    return std::make_unique<FileLock>(folder / ".lock", notice);
  } catch (const std::system_error& error) {
    throw InputError(
        "{} has no current index, and Shardvox cannot write in {}: {}. Set data.index_dir to a "
        "folder of yours",
        manifest.string(), folder.parent_path().string(), error.code().message());
  }
}

}  // namespace

void IndexConfig::describe(Settings& settings) {
  manifest.describe(settings);
  settings.add("data.index_dir", folder,
               "Where indexes, unpacked tars and converted audio are kept. By default "
               "`~/.cache/shardvox/index`.");
  settings.add("data.trust_durations", trust_durations,
               "Plan batches by the durations that a manifest states, without opening its audio. "
               "By default, for manifests above 32 MB.");
  settings.declare(Effect::none, {"data.index_dir"});
  settings.declare(Effect::resolved, {"data.trust_durations"});
}

AudioReader IndexConfig::audio_reader() const {
  return {.cache = root() / "converted-audio",
          .command_folder = manifest.audio_root.empty() ? fs::current_path() : manifest.audio_root,
          .salvages = salvages};
}

IndexConfig IndexConfig::for_audio_alone() const {
  return {.manifest = {.allow_commands = manifest.allow_commands, .audio_only = true},
          .folder = folder,
          .trust_durations = false,  // a piece is cut by the length
          .rebuild = rebuild};
}

Index::Index(const fs::path& folder, std::string manifest, const IndexState& state)
    : manifest_(std::move(manifest)),
      totals_(state.totals),
      spans_checksum_(state.spans),
      records_(folder / "records") {
  const File file(folder / "entries", File::Mode::read);
  const int64_t bytes = file.size();
  if (totals_.utterances <= 0 || bytes / int64_t{sizeof(IndexEntry)} != totals_.utterances ||
      records_.size() != totals_.record_bytes)
    refuse();
  void* memory = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (memory == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "cannot map " + file.path().string());
  entries_ = {static_cast<const IndexEntry*>(memory),
              [memory, bytes](const IndexEntry*) { munmap(memory, bytes); }};
}

Utterance Index::at(std::size_t index) const {
  const IndexEntry& entry = entries()[index];
  const int64_t first = index == 0 ? 0 : entries()[index - 1].record_end;
  if (first < 0 || entry.record_end < first || entry.record_end > totals_.record_bytes ||
      entry.record_end - first > kMaxStoredBytes)
    refuse();
  std::string bytes(entry.record_end - first, '\0');
  records_.read_at(first, std::as_writable_bytes(std::span(bytes)));
  std::optional<Utterance> utterance = parse_record(bytes, manifest_);
  if (!utterance || utterance->samples != entry.samples) refuse();
  if ((entry.flags & IndexEntry::kRepeated) != 0)
    utterance->problem =
        fmt::format("the key {:.80} is repeated; give each utterance its own", utterance->key);
  return *utterance;
}

std::vector<SpeechSpan> Index::spans() const {
  std::vector<SpeechSpan> all(totals_.utterances);
  const auto bytes = std::as_writable_bytes(std::span(all));
  File(records_.path().parent_path() / "spans", File::Mode::read).read_at(0, bytes);
  Hasher hasher;
  hasher.add(bytes);
  if (hasher.digest() != spans_checksum_) refuse();
  return all;
}

void Index::refuse() const {
  throw InputError("the index of {} is damaged; remove {}", manifest_,
                   records_.path().parent_path().string());
}

std::string Index::audio_checksum(const AudioReader& reader) const {
  Hasher hasher;
  const std::size_t stride = entries().size() / kFilesStamped + 1;
  std::size_t problems = 0;
  for (std::size_t index = 0; index < entries().size(); ++index) {
    const bool sampled = index % stride == 0;
    const bool suspect = !sampled && entries()[index].bad() && problems < kFilesStamped;
    if (suspect) problems += 1;
    if (!sampled && !suspect) continue;
    const AudioSource audio = at(index).audio;
    hasher.add(audio.command ? stamps_in_command(audio.path, reader.command_folder)
                             : file_stamp(audio.path));
  }
  return to_hex(hasher.digest());
}

std::uint64_t Index::entries_checksum() const {
  Hasher hasher;
  hasher.add(std::as_bytes(entries()));
  return hasher.digest();
}

std::shared_ptr<const Index> Index::open_if_current(const fs::path& folder,
                                                    const fs::path& manifest,
                                                    const IndexState& state,
                                                    const IndexConfig& config) {
  if (!state.complete || config.rebuild || lacks_identities(state, config)) return nullptr;
  try {
    auto index = std::make_shared<const Index>(folder, manifest, state);
    if (index->entries_checksum() != state.entries) index->refuse();
    const bool is_current = checked_once(folder, [&] {
      return index->audio_checksum(config.audio_reader()) == state.audio &&
             !became_readable(*index, config);
    });
    return is_current ? index : nullptr;
  } catch (const InputError&) {
    log::warn("the index of {} in {} is damaged", manifest.string(), folder.string());
    return nullptr;
  }
}

std::shared_ptr<const Index> Index::open(const fs::path& manifest, const IndexConfig& config) {
  heartbeat("indexing " + manifest.string());
  Hasher source;
  for (const fs::path& file : manifest_files(manifest, config.manifest)) {
    source.add(file_stamp(file));
    heartbeat();
  }
  const fs::path folder = folder_of(manifest, config);
  // Without the lock, which a read-only mount would refuse.
  const IndexState before = read_state(folder, to_hex(source.digest()));
  if (auto index = open_if_current(folder, manifest, before, config)) return index;

  const std::unique_ptr<FileLock> lock = lock_for_building(folder, manifest);
  IndexState state = read_state(folder, before.source);
  if (const bool another_job_built_it = Json(state) != Json(before); another_job_built_it) {
    if (auto index = open_if_current(folder, manifest, state, config)) return index;
  }
  if (state.complete || config.rebuild || lacks_identities(state, config)) state = {state.source};
  build_index(manifest, config, folder, state);
  state.spans = hash_file(folder / "spans");
  auto index = std::make_shared<const Index>(folder, manifest, state);
  state.audio = index->audio_checksum(config.audio_reader());
  state.entries = index->entries_checksum();
  state.complete = true;
  write_atomically(folder / "index.json", dump_json(state));
  checked_once(folder, [] { return true; });
  return index;
}

}  // namespace shardvox::data
