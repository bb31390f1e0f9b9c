#pragma once

#include "engine/base/settings.h"

namespace shardvox::asr {

/// Validation manifests, each with a name: the key of a table, or else the file's.
struct NamedManifests {
  std::vector<std::pair<std::string, fs::path>> sets;
};

void read_setting(const Given& given, NamedManifests& field);
Json write_setting(const NamedManifests& field);

struct DataConfig {
  std::vector<fs::path> train;
  NamedManifests valid;
  fs::path audio_root;
  int64_t batch_size = 0;
  double batch_seconds = 0;
  double micro_batch_seconds = 0;
  bool shuffle = true;
  int64_t length_window = 4;
  int64_t workers = 2;

  void describe(Settings& settings);
  void describe_audio_root(Settings& settings);
  /// Throws InputError if keys are missing or contradict each other.
  void check() const;
};

}  // namespace shardvox::asr
