#pragma once

#include "engine/comm/job.h"
#include "models/llm_asr/export/export.h"

namespace shardvox::asr {

struct ExportRequest {
  std::string model;
  std::string out;                     ///< the folder, as the user wrote it
  std::vector<std::string> overrides;  ///< table.key=value
  std::string format{kTransformersFormat.name};
  std::optional<double> blend;
  bool merge = false;
  bool round = false;
  bool overwrite = false;
};

/// The values that ExportRequest::format can have.
std::vector<std::string> export_format_names();

/// A sentence for `--help` on the formats, and the programs that load them.
std::string describe_export_formats();

/// Writes the folder with its model card, and returns its path. All ranks must call, and rank 0
/// writes.
fs::path export_folder(const ExportRequest& request, comm::Job& job);

}  // namespace shardvox::asr
