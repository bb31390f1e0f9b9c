#pragma once

#include "data/batches/sampler.h"

namespace shardvox::data {

/// An utterance that cannot be used.
struct Problem {
  std::string key;
  std::string where;
  std::string reason;
  bool is_wrong_audio = false;  ///< it can be read, but is silent or far out of range

  static Problem of(const Utterance& utterance) {
    return {utterance.key, utterance.where(), utterance.problem, utterance.has_wrong_audio};
  }
  std::string message() const { return where.empty() ? reason : where + ": " + reason; }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Problem, key, where, reason, is_wrong_audio)

/// What a use of a corpus asks of its utterances.
struct Limits {
  double min_seconds = 0;
  double max_seconds = 0;  ///< 0 for no limit
  /// Whether an utterance with these samples and bytes of text fits the model, whatever it says.
  std::function<bool(int64_t, int64_t)> surely_fits;
  /// Throws InputError if an utterance that does not surely fit the model does not fit it.
  std::function<void(const Utterance&)> check;
  /// Whether the model can be trained in this language. If a manifest has one that it cannot, none
  /// of its utterances surely fits.
  std::function<bool(const Language&)> takes_language;
};

/// The usable utterances of some manifests. Const methods suit any thread.
class Corpus {
 public:
  Corpus(const std::vector<WeightedManifest>& manifests, const IndexConfig& config,
         const Limits& limits);

  const Pool& pool() const { return pool_; }
  int64_t size() const { return std::ssize(pool_.items); }
  double seconds() const;
  Utterance at(Item item) const;
  std::vector<Utterance> all() const;
  /// The index of an item's manifest among those that the constructor was given.
  std::size_t manifest_of(Item item) const {
    return std::ranges::upper_bound(manifest_ends_, item.index) - manifest_ends_.begin();
  }

  /// The totals of everything that the manifests list.
  const IndexTotals& totals() const { return totals_; }
  /// A report for each manifest that the constructor was given, with its path.
  const std::vector<std::pair<std::string, ParseReport>>& parse_reports() const {
    return parse_reports_;
  }
  /// Signs that a manifest has been misread, unless data.trust_manifest is set.
  const std::vector<Problem>& misreadings() const { return misreadings_; }
  /// Signs of a misread manifest that do not stop a run.
  const std::vector<Problem>& warnings() const { return warnings_; }
  const std::vector<Problem>& problems() const { return problems_; }
  int64_t too_short() const { return too_short_; }
  int64_t too_long() const { return too_long_; }

  /// A span for each item. A copy at another speed has its original's, if that is in the corpus.
  std::vector<SpeechSpan> spans() const;

  /// Moves the `chosen` items to a corpus of their own.
  Corpus take_out(const std::vector<bool>& chosen);

  /// A checksum that changes with the utterances' keys, texts, lengths, order and weights, but not
  /// with where they are stored.
  std::string fingerprint() const;

 private:
  Corpus() = default;
  void add(const std::shared_ptr<const Index>& index, const WeightedManifest& manifest,
           const Limits& limits);
  void add_warnings(const ParseReport& report, const std::string& manifest, int64_t utterances,
                    const ManifestConfig& config);
  void link_speed_copies(std::vector<SpeechSpan>& spans) const;

  std::vector<std::shared_ptr<const Index>> indexes_;  ///< one for each of the pool's weights
  std::vector<std::string> entry_languages_;           ///< one for each index
  std::vector<int64_t> manifest_ends_;
  Pool pool_;
  IndexTotals totals_;
  std::vector<std::pair<std::string, ParseReport>> parse_reports_;
  std::vector<Problem> misreadings_;
  std::vector<Problem> warnings_;
  bool has_speed_copies_ = false;
  std::vector<Problem> problems_;
  int64_t too_short_ = 0;
  int64_t too_long_ = 0;
};

}  // namespace shardvox::data
