#include "data/corpus.h"

#include <bit>
#include <cmath>

#include "data/manifests/manifest.h"
#include "engine/base/hash.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

// The order of the data depends on these two, so a resumed run does.
constexpr int64_t kRowGroupMemory = int64_t{1} << 30;
constexpr int64_t kMostOpenRowGroups = 8;

std::vector<Problem> doubts_in(const Reading& reading, const std::string& manifest,
                               const ColumnConfig& roles) {
  std::vector<Problem> doubts;
  for (std::string& cause : doubts_about_columns(reading, roles))
    doubts.push_back({.where = manifest, .reason = std::move(cause)});
  for (const auto& [cause, doubt] : reading.doubts) {
    const std::string count =
        doubt.utterances > 1 ? fmt::format(" ({} utterances)", doubt.utterances) : "";
    doubts.push_back({.where = doubt.where, .reason = cause + count});
  }
  return doubts;
}

bool may_not_fit(const IndexEntry& entry, const Demands& demands) {
  if (!demands.check) return false;
  const bool text_is_too_long_to_count = entry.text_bytes == UINT16_MAX;
  return text_is_too_long_to_count || !demands.surely_fits(entry.samples, entry.text_bytes);
}

}  // namespace

Corpus::Corpus(const std::vector<WeightedManifest>& manifests, const IndexConfig& config,
               const Demands& demands, Activity& activity) {
  for (const auto& [path, weight] : manifests) {
    fs::path plain;  // absolute, since its parent is a base for audio
    shardvox::read_setting({path.string(), "MANIFEST", {}}, plain);
    Reading reading;
    for (const fs::path& manifest : expand_manifest(plain, config.manifest)) {
      add(Index::open(manifest, config, activity), weight, demands);
      reading.add(indexes_.back()->totals().reading);
      activity.tick();
    }
    manifest_ends_.push_back(totals_.utterances);
    std::ranges::move(doubts_in(reading, plain, config.manifest.roles),
                      std::back_inserter(doubts_));
    readings_.emplace_back(plain, std::move(reading));
  }
  if (const int64_t bytes = totals_.reading.largest_row_group_bytes; bytes > 0)
    pool_.open_shards = std::clamp<int64_t>(kRowGroupMemory / bytes, 1, kMostOpenRowGroups);
}

void Corpus::add(const std::shared_ptr<const Index>& index, double weight, const Demands& demands) {
  const auto first = static_cast<std::uint32_t>(totals_.utterances);
  totals_.add(index->totals());
  if (totals_.utterances > UINT32_MAX)
    throw InputError("{}: a set may have at most {} utterances", index->manifest(), UINT32_MAX);
  indexes_.push_back(index);
  pool_.weights.push_back({first, static_cast<std::uint32_t>(totals_.utterances), weight});
  if (pool_.items.empty()) pool_.items.reserve(index->entries().size());
  std::uint32_t next = first;
  for (const IndexEntry& entry : index->entries()) {
    const Item item{next, entry.samples};
    next += 1;
    if ((entry.flags & IndexEntry::kStartsShard) != 0)
      pool_.shards.push_back({.first = item.place,
                              .end = next,
                              .is_row_group = (entry.flags & IndexEntry::kInRowGroup) != 0});
    if ((entry.flags & IndexEntry::kPacked) != 0 && !pool_.shards.empty())
      pool_.shards.back().end = next;
    if (!entry.bad() && item.seconds() < demands.min_seconds) {
      too_short_ += 1;
      continue;
    }
    if (!entry.bad() && demands.max_seconds > 0 && item.seconds() > demands.max_seconds) {
      too_long_ += 1;
      continue;
    }
    if (entry.bad() || may_not_fit(entry, demands)) {
      Utterance utterance = at(item);
      if (demands.check) fill_or_note(utterance, [&] { demands.check(utterance); });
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
  const auto span = std::ranges::upper_bound(pool_.weights, item.place, {}, &Pool::Span::end);
  return indexes_.at(span - pool_.weights.begin())->at(item.place - span->first);
}

std::vector<Utterance> Corpus::all() const {
  std::vector<Utterance> utterances;
  utterances.reserve(pool_.items.size());
  for (const Item item : pool_.items) utterances.push_back(at(item));
  return utterances;
}

std::vector<bool> Corpus::choose_utterances(std::size_t wanted) const {
  // Selection sampling: each has the chance `wanted` in the number that are left.
  std::vector<bool> chosen;
  for (const Item item : pool_.items) {
    const std::size_t left = pool_.items.size() - chosen.size();
    chosen.push_back(kernels::combine(0, item.place) % left < wanted);
    if (chosen.back()) wanted -= 1;
  }
  return chosen;
}

std::vector<bool> Corpus::choose_speakers(std::size_t wanted) const {
  std::map<std::uint64_t, std::vector<std::size_t>> by_speaker;  // in the order of their hashes
  for (std::size_t i = 0; i < pool_.items.size(); ++i) {
    const Utterance utterance = at(pool_.items[i]);
    if (utterance.speaker.empty())
      throw InputError("{}: data.valid_by_speaker needs a speaker for each utterance",
                       utterance.where());
    by_speaker[hash(utterance.speaker)].push_back(i);
  }
  const auto clips = [](const auto& speaker) { return speaker.second.size(); };
  const std::size_t fewest = clips(*std::ranges::min_element(by_speaker, {}, clips));
  // So that a speaker who has most of the corpus stays in the training data.
  const std::size_t most = std::max(2 * wanted, fewest);

  std::vector<bool> chosen(pool_.items.size());
  std::size_t count = 0;
  for (const auto& [speaker, places] : by_speaker) {
    if (count >= wanted) break;
    if (count + places.size() > most) continue;
    for (const std::size_t place : places) chosen[place] = true;
    count += places.size();
  }
  if (count == chosen.size())
    throw InputError(
        "data.valid_by_speaker leaves none of the {} speakers to train on; turn it off",
        by_speaker.size());
  return chosen;
}

Corpus Corpus::hold_out(double share, bool by_speaker) {
  const std::size_t wanted =
      std::max<int64_t>(1, std::llround(share * static_cast<double>(size())));
  if (wanted >= pool_.items.size())
    throw InputError("data.valid_fraction leaves none of the {} utterances to train on; lower it",
                     size());
  const std::vector<bool> chosen = by_speaker ? choose_speakers(wanted) : choose_utterances(wanted);
  Corpus held;
  held.indexes_ = indexes_;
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
