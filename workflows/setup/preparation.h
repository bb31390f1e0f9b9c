// What `check-data` and `prepare` do ahead of a run. All ranks must make these calls.
#pragma once

#include "data/corpus/corpus.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

struct CheckedData {
  data::Corpus corpus;
  std::vector<data::Problem> warnings;
  std::vector<data::Problem> problems;
};

/// Decodes all of the manifests' audio. Only the leader gets the result.
std::optional<CheckedData> check_data(const std::vector<std::string>& files,
                                      const std::vector<std::string>& overrides, comm::Job& job);

/// Fetches a run's models and indexes its data. Returns the number of training utterances.
int64_t prepare_run(const BoundConfig& given, comm::Job& job);

}  // namespace shardvox::asr
