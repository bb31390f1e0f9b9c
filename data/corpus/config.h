#pragma once

#include "data/index/index.h"

namespace shardvox::data {

struct WeightedManifest {
  fs::path path;
  double weight = 1;
  std::optional<std::string> language;

  void describe(Settings& settings);
};

/// Validation manifests, each with a name: the key of a table, or else the file's.
struct NamedManifests {
  std::vector<std::pair<std::string, WeightedManifest>> sets;
};

void read_setting(const Given& given, NamedManifests& field);
Json write_setting(const NamedManifests& field);

/// What every command that reads utterances takes.
struct ReadConfig {
  IndexConfig index;
  double max_bad_share = 0;

  void describe(Settings& settings);
};

struct DataConfig {
  std::vector<WeightedManifest> train;
  NamedManifests valid;
  double valid_fraction = 0;
  bool valid_by_speaker = false;
  bool allow_overlap = false;
  ReadConfig read;
  double min_seconds = 0;
  double max_seconds = 0;
  int64_t batch_size = 0;
  double batch_seconds = 0;
  double micro_batch_seconds = 0;
  bool shuffle = true;
  int64_t length_window = 4;
  int64_t workers = 2;

  void describe(Settings& settings);
  /// Throws InputError if keys are missing or contradict each other.
  void check() const;
};

}  // namespace shardvox::data
