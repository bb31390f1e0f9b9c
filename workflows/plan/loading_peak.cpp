#include "workflows/plan/loading_peak.h"

#include "data/arrow/arrow_file.h"
#include "data/manifests/manifest.h"
#include "data/manifests/sources.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kArrowLibraryBytes = 24 << 20;  // measured
/// A page can be a whole row group, and is held compressed, decompressed and as a dictionary.
constexpr int64_t kCopiesWhileDecoding = 3;

/// The largest row group of some corpora.
struct LargestRowGroup {
  int64_t bytes = 0;
  int64_t decoding_bytes = 0;  ///< beside those. An Arrow file is mapped, and needs none

  void consider(const data::Corpus& corpus) {
    const std::vector<data::Pool::Span>& shards = corpus.pool().shards;
    const auto shard = std::ranges::find_if(shards, &data::Pool::Span::is_row_group);
    if (shard == shards.end()) return;
    const data::AudioSource first = corpus.at({.index = shard->first}).audio;
    int64_t own = corpus.totals().parse_report.largest_row_group_bytes;
    // A manifest that only refers to rows, as held_out.jsonl does, has not seen their groups.
    if (own == 0) own = data::read_row_group(first.path, first.row_group, first.column)->bytes();
    bytes = std::max(bytes, own);
    if (data::is_parquet(first.path))
      decoding_bytes = std::max(decoding_bytes, kCopiesWhileDecoding * own);
  }
};

int64_t count_row_groups(const data::Corpus& corpus) {
  return std::ranges::count_if(corpus.pool().shards, &data::Pool::Span::is_row_group);
}

/// Counts the row groups that a moving window of batches lies in.
class RowGroupWindow {
 public:
  explicit RowGroupWindow(const data::Pool& pool) : pool_(pool) {}

  void add(std::span<const data::Item> batch) { change(batch, 1); }
  void remove(std::span<const data::Item> batch) { change(batch, -1); }
  int64_t row_groups() const { return std::ssize(rows_); }

 private:
  void change(std::span<const data::Item> batch, int64_t by) {
    for (const data::Item item : batch) {
      const auto shard =
          std::ranges::upper_bound(pool_.shards, item.index, {}, &data::Pool::Span::end);
      if (shard == pool_.shards.end() || shard->first > item.index || !shard->is_row_group)
        continue;
      int64_t& rows = rows_[shard->first];
      rows += by;
      if (rows == 0) rows_.erase(shard->first);
    }
  }

  const data::Pool& pool_;
  std::map<std::uint32_t, int64_t> rows_;  ///< by the first place of their group
};

/// The most row groups that a rank comes back to while its cache would still keep them.
int64_t row_groups_in_use(const RunConfig& config, const data::Corpus& corpus, int64_t steps,
                          int ranks) {
  if (count_row_groups(corpus) == 0) return 0;
  const data::Epoch epoch(corpus.pool(), config.data, config.seed, /*number=*/0);
  const int64_t batch_size = std::ssize(epoch[0]);
  // The sampler mixes a window of batches, so a row group's rows may lie two windows apart.
  const int64_t mixed_batches = 2 * config.data.length_window + config.data.workers;
  const int64_t window_batches =
      std::max(mixed_batches, data::RowGroupCache::kLeastCalls / batch_size);
  RowGroupWindow window(corpus.pool());
  int64_t most = 0;
  int64_t largest_batch = 0;
  for (int64_t batch = 0; batch < std::min(steps, epoch.size()); ++batch) {
    if (batch >= window_batches) window.remove(epoch[batch - window_batches]);
    window.add(epoch[batch]);
    most = std::max(most, window.row_groups());
    largest_batch = std::max(largest_batch, std::ssize(epoch[batch]));
  }
  const int64_t own_rows = window_batches * ((largest_batch + ranks - 1) / ranks);
  return std::min(most, own_rows);
}

/// Those of `paths` that are Parquet or Arrow.
std::vector<data::WeightedManifest> with_row_groups(const std::vector<fs::path>& paths,
                                                    const data::ManifestConfig& config) {
  std::vector<data::WeightedManifest> found;
  for (const fs::path& path : paths) {
    for (const fs::path& manifest : data::expand_manifest(path, config)) {
      if (data::find_source(manifest, config).kind == data::Source::Kind::row_groups)
        found.push_back({manifest});
    }
  }
  return found;
}

}  // namespace

RowGroupPlan plan_row_groups(const RunConfig& config, const data::Corpus& corpus,
                             const std::vector<DataSet>& valid, int64_t steps, int ranks) {
  LargestRowGroup largest;
  largest.consider(corpus);
  int64_t all_groups = count_row_groups(corpus);
  for (const DataSet& set : valid) {
    largest.consider(set.corpus);
    all_groups += count_row_groups(set.corpus);
  }
  // Validation reads in order, so it needs one for each worker, as indexing does.
  const int64_t in_order = std::min(all_groups, config.data.workers + 1);
  const int64_t held = std::max(in_order, row_groups_in_use(config, corpus, steps, ranks));
  RowGroupPlan plan{.held = held, .bytes = held * largest.bytes};

  data::IndexConfig index = config.data.read.index.for_audio_alone();
  index.rebuild = false;
  for (const std::vector<fs::path>& paths :
       {config.augmentation.noise, config.augmentation.rooms}) {
    const std::vector<data::WeightedManifest> manifests = with_row_groups(paths, index.manifest);
    if (manifests.empty()) continue;
    const data::Corpus recordings(manifests, index, /*limits=*/{});
    LargestRowGroup own;
    own.consider(recordings);
    // They are drawn at random, so each of the calls that the cache looks back on may add one.
    plan.bytes +=
        own.bytes * std::min(count_row_groups(recordings), data::RowGroupCache::kLeastCalls + 1);
    largest.decoding_bytes = std::max(largest.decoding_bytes, own.decoding_bytes);
  }
  if (plan.bytes > 0) plan.bytes += largest.decoding_bytes + kArrowLibraryBytes;
  return plan;
}

int64_t augmentation_bytes(const RunConfig& config, double longest_seconds) {
  // Two plans of 2.5 floats a sample, two spectra, and the padded signal.
  constexpr int64_t kFloatsForConvolution = 8;
  constexpr int64_t kFloatsForNoise = 2;  // the piece that is read, and its repeats
  constexpr int64_t kUsualResponseSamples = data::kSampleRate;
  const data::Augmentation& augmentation = config.augmentation;
  const int64_t samples = std::llround(longest_seconds * data::kSampleRate);
  int64_t floats = augmentation.noise.empty() ? 0 : kFloatsForNoise * samples;
  if (augmentation.telephone_share > 0) floats = kFloatsForConvolution * samples;
  if (!augmentation.rooms.empty())
    floats = kFloatsForConvolution * (samples + kUsualResponseSamples);
  return config.data.workers * floats * int64_t{sizeof(float)};
}

}  // namespace shardvox::asr
