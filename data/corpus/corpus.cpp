#include "data/corpus/corpus.h"

#include <bit>
#include <unordered_map>

#include "data/manifests/manifest.h"
#include "data/manifests/sources.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/unicode.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

// The order of the data depends on these two, so a resumed run does.
constexpr int64_t kRowGroupMemory = int64_t{1} << 30;
constexpr int64_t kMostOpenRowGroups = 8;

bool may_not_fit(const IndexEntry& entry, const Limits& limits) {
  if (!limits.check) return false;
  const bool text_is_too_long_to_count = entry.text_bytes == UINT16_MAX;
  return text_is_too_long_to_count || !limits.surely_fits(entry.samples, entry.text_bytes);
}

IndexTotals with_language(IndexTotals totals, const std::string& of_entry) {
  if (of_entry.empty()) return totals;
  totals.audio_checksum += hash(of_entry);
  for (Language language : std::exchange(totals.languages, {})) {
    language.from_entry = of_entry;
    totals.languages.insert(language);
  }
  return totals;
}

/// A recording that came after its folder's table was written has no transcript.
std::optional<Problem> unlisted_recordings(const fs::path& folder, const Index& table) {
  std::set<fs::path> unlisted;
  for (const fs::path& file : recordings_in(folder)) unlisted.insert(file.lexically_normal());
  const std::size_t recordings = unlisted.size();
  for (std::size_t i = 0; i < table.entries().size() && !unlisted.empty(); ++i)
    unlisted.erase(fs::path(table.at(i).audio.path).lexically_normal());
  if (unlisted.empty()) return std::nullopt;
  return Problem{.where = folder,
                 .reason = fmt::format("it holds {}, and only those that its table lists are used. "
                                       "That leaves out {}, such as {}",
                                       count_of(recordings, "recording"), unlisted.size(),
                                       unlisted.begin()->string())};
}

}  // namespace

Corpus::Corpus(const std::vector<WeightedManifest>& manifests, const IndexConfig& config,
               const Limits& limits) {
  for (const WeightedManifest& entry : manifests) {
    IndexConfig own = config;
    if (entry.language) own.manifest.cleanup.language = *entry.language;
    fs::path plain;  // absolute, since its parent is a base for audio
    shardvox::read_setting({entry.path.string(), "MANIFEST", {}}, plain);
    ParseReport report;
    const int64_t first = totals_.utterances;
    for (const fs::path& manifest : expand_manifest(plain, config.manifest)) {
      add(Index::open(manifest, own), entry, limits);
      report.add(indexes_.back()->totals().parse_report);
      const bool is_folders_table = manifest != plain && fs::is_directory(plain) &&
                                    lower_case(manifest.stem().string()) == "metadata";
      if (is_folders_table && !config.manifest.audio_only) {
        if (auto warning = unlisted_recordings(plain, *indexes_.back()))
          warnings_.push_back(std::move(*warning));
      }
      heartbeat();
    }
    manifest_ends_.push_back(totals_.utterances);
    add_warnings(report, plain, totals_.utterances - first, config.manifest);
    parse_reports_.emplace_back(plain, std::move(report));
  }
  if (const int64_t bytes = totals_.parse_report.largest_row_group_bytes; bytes > 0)
    pool_.open_shards = std::clamp<int64_t>(kRowGroupMemory / bytes, 1, kMostOpenRowGroups);
}

void Corpus::add_warnings(const ParseReport& report, const std::string& manifest,
                          int64_t utterances, const ManifestConfig& config) {
  std::vector<Problem>& grave = config.trust_manifest ? warnings_ : misreadings_;
  for (std::string& cause : unused_column_settings(report, config.roles))
    warnings_.push_back({.where = manifest, .reason = std::move(cause)});
  if (std::string cause = unused_times(report, config.roles); !cause.empty())
    grave.push_back({.where = manifest, .reason = std::move(cause)});
  for (const auto& [cause, warning] : report.warnings) {
    const std::string count =
        warning.utterances > 1 ? fmt::format(" ({} utterances)", warning.utterances) : "";
    const double share = static_cast<double>(warning.utterances) / static_cast<double>(utterances);
    const bool is_tolerated = std::min(1.0, share) <= warning.tolerated_share;
    (is_tolerated ? warnings_ : grave).push_back({.where = warning.where, .reason = cause + count});
  }
}

void Corpus::add(const std::shared_ptr<const Index>& index, const WeightedManifest& manifest,
                 const Limits& limits) {
  const auto first = static_cast<std::uint32_t>(totals_.utterances);
  const IndexTotals own = with_language(index->totals(), manifest.language.value_or(""));
  const bool takes_all_languages =
      !limits.takes_language || (own.languages.size() < IndexTotals::kMostLanguages &&
                                 std::ranges::all_of(own.languages, limits.takes_language));
  totals_.add(own);
  if (totals_.utterances > UINT32_MAX)
    throw InputError("{}: a set may have at most {} utterances", index->manifest(), UINT32_MAX);
  indexes_.push_back(index);
  entry_languages_.push_back(manifest.language.value_or(""));
  pool_.weights.push_back({first, static_cast<std::uint32_t>(totals_.utterances), manifest.weight});
  if (pool_.items.empty()) pool_.items.reserve(index->entries().size());
  std::uint32_t next = first;
  for (const IndexEntry& entry : index->entries()) {
    const Item item{next, entry.samples};
    next += 1;
    if ((entry.flags & IndexEntry::kSpeedCopy) != 0) has_speed_copies_ = true;
    if ((entry.flags & IndexEntry::kStartsShard) != 0)
      pool_.shards.push_back({.first = item.index,
                              .end = next,
                              .is_row_group = (entry.flags & IndexEntry::kInRowGroup) != 0});
    if ((entry.flags & IndexEntry::kPacked) != 0 && !pool_.shards.empty())
      pool_.shards.back().end = next;
    if ((entry.flags & IndexEntry::kExcluded) != 0) continue;
    if (!entry.bad() && item.seconds() < limits.min_seconds) {
      too_short_ += 1;
      continue;
    }
    if (!entry.bad() && limits.max_seconds > 0 && item.seconds() > limits.max_seconds) {
      too_long_ += 1;
      continue;
    }
    if (entry.bad() || !takes_all_languages || may_not_fit(entry, limits)) {
      Utterance utterance = at(item);
      if (limits.check) fill_or_note(utterance, [&] { limits.check(utterance); });
      if (!utterance.problem.empty()) {
        problems_.push_back(Problem::of(utterance));
        continue;
      }
    }
    pool_.items.push_back(item);
  }
}

double Corpus::seconds() const {
  int64_t samples = 0;
  for (const Item item : pool_.items) samples += item.samples;
  return static_cast<double>(samples) / kSampleRate;
}

Utterance Corpus::at(Item item) const {
  const auto span = std::ranges::upper_bound(pool_.weights, item.index, {}, &Pool::Span::end);
  const auto index = span - pool_.weights.begin();
  Utterance utterance = indexes_.at(index)->at(item.index - span->first);
  utterance.language.from_entry = entry_languages_.at(index);
  return utterance;
}

std::vector<Utterance> Corpus::all() const {
  std::vector<Utterance> utterances;
  utterances.reserve(pool_.items.size());
  for (const Item item : pool_.items) utterances.push_back(at(item));
  return utterances;
}

std::vector<SpeechSpan> Corpus::spans() const {
  std::vector<SpeechSpan> spans;
  spans.reserve(pool_.items.size());
  auto item = pool_.items.begin();
  for (std::size_t i = 0; i < indexes_.size(); ++i) {
    const Pool::Span& span = pool_.weights[i];
    const std::vector<SpeechSpan> all = indexes_[i]->spans();
    for (; item != pool_.items.end() && item->index < span.end; ++item)
      spans.push_back(all[item->index - span.first]);
  }
  if (has_speed_copies_) link_speed_copies(spans);
  return spans;
}

void Corpus::link_speed_copies(std::vector<SpeechSpan>& spans) const {
  struct Namesake {
    std::size_t item;
    fs::path folder;  ///< empty if a key names it, which is unique
    double speed;
    bool is_copy;
  };
  std::unordered_map<std::string, std::vector<Namesake>> by_name;
  for (std::size_t item = 0; item < spans.size(); ++item) {
    const Utterance utterance = at(pool_.items[item]);
    const std::optional<double> speed = speed_in_name(utterance);
    const fs::path folder = utterance.keyed ? "" : fs::path(utterance.audio.path).parent_path();
    by_name[name_of_original(utterance)].push_back(
        {item, folder, speed.value_or(1), speed.has_value()});
  }
  const std::vector<SpeechSpan> own = spans;
  for (const auto& [name, namesakes] : by_name) {
    for (const Namesake& copy : namesakes) {
      if (!copy.is_copy) continue;
      // No choice depends on the order of the rows.
      const auto unlikeness = [&](const Namesake& each) {
        const bool is_at_another_speed = each.speed != 1;
        return std::tuple(is_at_another_speed, each.folder != copy.folder, each.is_copy, each.speed,
                          own[each.item]);
      };
      spans[copy.item] = own[std::ranges::min(namesakes, {}, unlikeness).item];
    }
  }
}

Corpus Corpus::take_out(const std::vector<bool>& chosen) {
  Corpus held;
  held.indexes_ = indexes_;
  held.entry_languages_ = entry_languages_;
  held.has_speed_copies_ = has_speed_copies_;
  held.manifest_ends_ = manifest_ends_;
  held.pool_.weights = pool_.weights;
  for (Pool::Span& span : held.pool_.weights) span.weight = 1;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i]) {
      held.pool_.items.push_back(pool_.items[i]);
    } else {
      pool_.items[kept] = pool_.items[i];
      kept += 1;
    }
  }
  pool_.items.resize(kept);
  held.totals_ = {.utterances = held.size(), .checksum = kernels::combine(totals_.checksum, kept)};
  return held;
}

std::string Corpus::fingerprint() const {
  std::uint64_t sum = totals_.checksum;
  if (size() != totals_.utterances)
    sum = kernels::combine(sum, hash({reinterpret_cast<const char*>(pool_.items.data()),
                                      pool_.items.size() * sizeof(Item)}));
  for (const Pool::Span& span : pool_.weights) {
    if (span.weight != 1)
      sum = kernels::combine(sum + span.first, std::bit_cast<std::uint64_t>(span.weight));
  }
  return fmt::format("{} utterances with the checksum {}", size(), to_hex(sum));
}

}  // namespace shardvox::data
