#include "data/index/indexer.h"

#include <deque>
#include <future>

#include "data/augment/effects.h"
#include "data/augment/impulse_response.h"
#include "data/manifests/manifest.h"
#include "data/manifests/readers/kaldi_archive.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::uintmax_t kTrustedManifestBytes = 32'000'000;
/// A longer stated duration is checked, since a wrong one would get the utterance refused.
constexpr int64_t kTrustedSamples = 30 * kSampleRate;
constexpr std::size_t kAlwaysMeasured = 64;

/// Hashes of an utterance that runs to its recording's end; zeros for any other.
struct WholeUse {
  std::uint64_t recording = 0;
  std::uint64_t text = 0;

  auto operator<=>(const WholeUse&) const = default;
};

/// A chunk's share of each file.
struct Part {
  std::vector<IndexEntry> entries;
  std::string records;
  std::vector<std::uint64_t> keys;  ///< hashes, or 0 where a key may repeat
  std::vector<WholeUse> uses;
  std::vector<SpeechSpan> spans;
  IndexTotals totals;
};

WholeUse whole_use_of(const Utterance& utterance) {
  const AudioSource& audio = utterance.audio;
  if (audio.end >= 0 || audio.in_row_group() || !utterance.problem.empty()) return {};
  // A recording may well have another text for another task or language.
  const std::uint64_t task = hash(utterance.prompt + utterance.system +
                                  utterance.language.from_prefix + utterance.language.from_column);
  const std::uint64_t part = kernels::combine(audio.offset, audio.channel);
  return {hash(audio.path, kernels::combine(part, task)), hash(utterance.text)};
}

/// Whether the two lie in one tar, or in one row group.
bool share_a_shard(const AudioSource& one, const AudioSource& other) {
  return one.path == other.path && one.row_group == other.row_group;
}

bool lies_in_a_shard(const AudioSource& audio) {
  return audio.packed() && !is_kaldi_archive(audio.path);
}

/// `before` is the audio of the chunk's previous utterance, if it has one.
std::uint16_t flags_of(const Utterance& utterance, bool is_well_formed, const AudioSource* before) {
  const AudioSource& audio = utterance.audio;
  std::uint16_t flags = 0;
  if (!utterance.problem.empty()) flags |= IndexEntry::kProblem;
  if (!utterance.problem.empty() && is_well_formed) flags |= IndexEntry::kUnreadable;
  if (utterance.is_excluded) flags |= IndexEntry::kExcluded;
  if (speed_in_name(utterance)) flags |= IndexEntry::kSpeedCopy;
  if (!lies_in_a_shard(audio)) return flags;
  flags |= IndexEntry::kPacked;
  if (audio.in_row_group()) flags |= IndexEntry::kInRowGroup;
  if (before == nullptr || !before->packed() || !share_a_shard(*before, audio))
    flags |= IndexEntry::kStartsShard;
  return flags;
}

void listen_to(Utterance& utterance, const AudioFacts& facts, const AudioReader& reader) {
  const std::vector<float> samples = reader.read(utterance.audio);
  Hasher hasher;
  hasher.add(std::as_bytes(std::span(samples)));
  utterance.audio_hash = hasher.digest();
  utterance.loudest_db = loudest_level(samples);
  if (facts.channels == 1 || utterance.audio.channel >= 0) return;
  constexpr double kCancellationDb = 20;
  AudioSource first_channel = utterance.audio;
  first_channel.channel = 0;
  utterance.channels_cancel =
      loudest_level(reader.read(first_channel)) > utterance.loudest_db + kCancellationDb;
}

struct Work {
  std::string manifest;
  const IndexConfig& config;
  bool trust;

  /// Empty if the manifest's duration was taken.
  std::optional<AudioFacts> measure(ParsedUtterance& utterance, bool trusted,
                                    const AudioReader& reader, IndexTotals& totals) const {
    if (utterance.times_are_samples) {
      const auto rate = static_cast<double>(reader.sample_rate(utterance.audio));
      set_segment(utterance, utterance.audio.start / rate, utterance.audio.end / rate);
    }
    if (trusted && utterance.samples > 0 && utterance.samples <= kTrustedSamples) {
      ++totals.unmeasured;
      return std::nullopt;
    }
    utterance.samples = 0;
    const AudioFacts facts = reader.measure(utterance.audio);
    if (config.has_impulse_responses) {
      utterance.loudest_db =
          loudest_level(read_impulse_response(reader, utterance.audio, facts.samples));
    } else if (config.decode) {
      listen_to(utterance, facts, reader);
    }
    if (facts.was_cut_already)
      totals.parse_report.warn(
          "the segment is as long as its file and ends past it, so the audio is taken as cut "
          "already, and is used whole. To say so, list the times' columns in data.ignore_columns",
          {.where = utterance.where(), .tolerated_share = 1});
    utterance.samples = facts.samples;
    ++totals.rates[facts.rate];
    totals.mixed += facts.channels > 1 && utterance.audio.channel < 0 ? 1 : 0;
    return facts;
  }

  SpeechSpan identify(const Utterance& measured, const std::optional<AudioFacts>& facts,
                      const AudioReader& reader, IndexTotals& totals) const {
    if (!measured.problem.empty()) return {};
    Utterance utterance = measured;
    std::uint64_t recording = recording_by_path(utterance.audio);
    if (facts || config.identify) {
      // Audio that has not been opened yet is reported as bad when it is used.
      fill_or_note(utterance, [&] { recording = recording_by_content(utterance.audio, reader); });
    } else {
      totals.unidentified += 1;
    }
    totals.audio_checksum += hash(utterance.language.from_column, facts ? recording : 0);
    if (facts && facts->was_cut_already) utterance.audio.start = 0;
    return span_of(utterance, recording);
  }

  Part operator()(const Chunk& chunk, bool first) const {
    Part part;
    Hasher hasher;
    const AudioReader reader = config.audio_reader();  // its row groups go with the chunk
    const AudioSource* before = nullptr;
    std::vector<ParsedUtterance> utterances = chunk(part.totals.parse_report);
    for (ParsedUtterance& each : utterances) {
      const bool well_formed = each.problem.empty();
      // The first few are opened in any case, so that a wrong folder shows at once.
      const bool trusted = trust && (!first || part.entries.size() >= kAlwaysMeasured);
      std::optional<AudioFacts> facts;
      fill_or_note(each, [&] { facts = measure(each, trusted, reader, part.totals); });
      part.spans.push_back(identify(each, facts, reader, part.totals));
      append_record(each, manifest, part.records);
      const std::string extras =
          each.prompt + each.system + each.hotwords + each.language.from_prefix;
      part.entries.push_back({std::ssize(part.records), static_cast<std::int32_t>(each.samples),
                              static_cast<std::uint16_t>(std::min<std::size_t>(
                                  each.text.size() + extras.size(), UINT16_MAX)),
                              flags_of(each, well_formed, before)});
      part.uses.push_back(whole_use_of(each));
      before = &each.audio;
      part.keys.push_back(each.keyed ? hash(each.key) : 0);
      part.totals.prompts += each.prompt.empty() ? 0 : 1;
      part.totals.instructions += each.prompt_is_instruction ? 1 : 0;
      if (each.problem.empty() && !each.is_excluded) part.totals.add_language(each.language);
      part.totals.hotwords += each.hotwords.empty() ? 0 : 1;
      part.totals.systems += each.system.empty() ? 0 : 1;
      part.totals.moved_prompts += each.prompt_moved ? 1 : 0;

      hasher.add(each.key);
      hasher.add(each.audio.packed()
                     ? ""
                     : std::string_view(each.audio.path).substr(each.audio.path.rfind('/') + 1));
      hasher.add(each.text);
      hasher.add(std::to_string(each.samples));
      if (!extras.empty() || each.audio.start > 0 || each.audio.channel >= 0)
        hasher.add(fmt::format("{} {} {}", extras, each.audio.start, each.audio.channel));
    }
    part.totals.utterances = std::ssize(utterances);
    part.totals.record_bytes = std::ssize(part.records);
    part.totals.checksum = hasher.digest();
    return part;
  }
};

/// The files grow in the manifest's order, so a state is a length of each.
class Writer {
 public:
  Writer(const fs::path& folder, IndexState& state)
      : folder_(folder),
        state_(state),
        entries_(cut(folder / "entries", state.totals.utterances * int64_t{sizeof(IndexEntry)}),
                 File::Mode::update),
        records_(cut(folder / "records", state.totals.record_bytes), File::Mode::append),
        keys_(cut(folder / "keys", state.totals.utterances * 8), File::Mode::update),
        uses_(cut(folder / "uses", state.totals.utterances * int64_t{sizeof(WholeUse)}),
              File::Mode::update),
        spans_(cut(folder / "spans", state.totals.utterances * int64_t{sizeof(SpeechSpan)}),
               File::Mode::append) {}

  void add(Part part) {
    const int64_t count = state_.totals.utterances;
    for (IndexEntry& entry : part.entries) entry.record_end += state_.totals.record_bytes;
    entries_.write_at(count * int64_t{sizeof(IndexEntry)}, std::as_bytes(std::span(part.entries)));
    keys_.write_at(count * 8, std::as_bytes(std::span(part.keys)));
    uses_.write_at(count * int64_t{sizeof(WholeUse)}, std::as_bytes(std::span(part.uses)));
    records_.write(part.records);
    spans_.write(std::as_bytes(std::span(part.spans)));
    state_.totals.add(part.totals);
    ++state_.chunks;
  }

  void sync() {
    for (File* file : {&entries_, &records_, &keys_, &uses_, &spans_}) file->sync();
  }

  void save() {
    sync();
    write_atomically(folder_ / "index.json", dump_json(state_));
  }

  /// Marks each use of a key after its first.
  void mark_repeats() const {
    std::vector<std::uint64_t> keys(state_.totals.utterances);
    keys_.read_at(0, std::as_writable_bytes(std::span(keys)));
    std::vector<std::uint64_t> sorted = keys;
    std::ranges::sort(sorted);
    std::map<std::uint64_t, bool> seen;
    for (std::size_t i = 1; i < sorted.size(); ++i) {
      if (sorted[i] != 0 && sorted[i] == sorted[i - 1]) seen.emplace(sorted[i], false);
    }
    for (std::size_t index = 0; index < keys.size() && !seen.empty(); ++index) {
      const auto found = seen.find(keys[index]);
      if (found == seen.end()) continue;
      const bool is_repeat = found->second;
      found->second = true;
      if (!is_repeat) continue;
      IndexEntry entry{};
      const auto bytes = std::as_writable_bytes(std::span(&entry, 1));
      const auto offset = static_cast<int64_t>(index * sizeof entry);
      entries_.read_at(offset, bytes);
      entry.flags |= IndexEntry::kRepeated;
      entries_.write_at(offset, bytes);
    }
  }

  /// That is how a manifest reads whose segment times were missed.
  void warn_of_shared_recordings(const std::string& manifest) const {
    std::vector<WholeUse> uses(state_.totals.utterances);
    uses_.read_at(0, std::as_writable_bytes(std::span(uses)));
    std::ranges::sort(uses);
    int64_t utterances = 0;
    for (auto first = uses.begin(); first != uses.end();) {
      const auto end =
          std::ranges::upper_bound(first, uses.end(), first->recording, {}, &WholeUse::recording);
      if (first->text != std::prev(end)->text) utterances += end - first;
      first = end;
    }
    if (utterances == 0) return;
    // The fewer columns could be times, the likelier each text is as another person heard it.
    constexpr std::array kToleratedShares{1.0, 0.5, 0.05};
    ParseReport& report = state_.totals.parse_report;
    const std::size_t columns = std::min(report.left_numbers.size(), kToleratedShares.size() - 1);
    report.warn(
        "one recording is used to its end under several transcripts. If they are segments of it, "
        "name their times with data.start_column and data.end_column",
        {manifest, utterances, kToleratedShares.at(columns)});
  }

 private:
  /// A new start makes new files, since another job may have the old ones mapped.
  static fs::path cut(const fs::path& path, int64_t bytes) {
    if (bytes == 0) {
      fs::remove(path.parent_path() / "index.json");
      fs::remove(path);
    } else {
      fs::resize_file(path, bytes);
    }
    return path;
  }

  fs::path folder_;
  IndexState& state_;
  File entries_;
  File records_;
  File keys_;
  File uses_;
  File spans_;
};

bool is_large(const fs::path& manifest) {
  std::error_code error;
  const std::uintmax_t bytes =
      fs::file_size(fs::is_directory(manifest) ? manifest / "text" : manifest, error);
  return !error && bytes > kTrustedManifestBytes;
}

}  // namespace

void build_index(const fs::path& manifest, const IndexConfig& config, const fs::path& folder,
                 IndexState& state) {
  const Work work{manifest, config, config.trust_durations.value_or(is_large(manifest))};
  Manifest source(manifest, config.manifest, config.audio_reader().cache);
  if (source.depends_on_working_folder() || config.manifest.allow_commands)
    state.working_folder = fs::current_path();
  if (!source.found_audio()) state.working_folder = "none";  // so that the next start looks again
  if (state.chunks > 0)
    log::info("going on with the index of {} after {} utterances", manifest.string(),
              state.totals.utterances);
  for (int64_t done = 0; done < state.chunks && source.next(); ++done) heartbeat();

  Writer writer(folder, state);
  // More threads than cores, since most of the time goes in waiting for files.
  constexpr std::size_t kLargeChunksHeld = 3;
  const std::size_t threads = source.has_large_chunks()
                                  ? kLargeChunksHeld
                                  : std::clamp(2 * std::thread::hardware_concurrency(), 8U, 64U);
  std::deque<std::future<Part>> running;
  auto saved = Clock::now();
  auto shown = saved;
  for (bool ended = false; !ended || !running.empty();) {
    heartbeat();
    if (!ended && running.size() < threads) {
      Chunk chunk = source.next();
      ended = !chunk;
      const bool first = state.chunks == 0 && running.empty();
      if (chunk)
        running.push_back(std::async(std::launch::async, std::cref(work), std::move(chunk), first));
    } else if (running.front().wait_for(std::chrono::milliseconds(100)) ==
               std::future_status::ready) {
      writer.add(running.front().get());
      running.pop_front();
    }
    if (Clock::now() - saved > std::chrono::seconds(2)) {
      writer.save();
      saved = Clock::now();
    }
    if (Clock::now() - shown > std::chrono::seconds(20)) {
      log::info("indexing {}: {} utterances so far", manifest.string(), state.totals.utterances);
      shown = Clock::now();
    }
  }
  writer.mark_repeats();
  writer.warn_of_shared_recordings(manifest);
  writer.sync();
}

}  // namespace shardvox::data
