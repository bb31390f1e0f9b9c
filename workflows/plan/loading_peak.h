// The host memory that a rank needs to read and augment its audio.
#pragma once

#include "workflows/setup/data_sets.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// The memory for audio in Parquet or Arrow files, whose row groups are read whole.
struct RowGroupPlan {
  int64_t held = 0;  ///< of the speech, so that the run's order reads each about once
  int64_t bytes =
      0;  ///< of the held groups, of the noise's and the rooms', and of decoding one more
};

/// Plans for the first `steps` of a run.
RowGroupPlan plan_row_groups(const RunConfig& config, const data::Corpus& corpus,
                             const std::vector<DataSet>& valid, int64_t steps, int ranks);

/// What all workers take to augment examples of up to `longest_seconds`.
int64_t augmentation_bytes(const RunConfig& config, double longest_seconds);

}  // namespace shardvox::asr
