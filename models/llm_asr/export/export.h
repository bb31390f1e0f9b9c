#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

struct ExportOptions {
  bool merge = false;  ///< whole weights, in place of adapters
  bool round = false;  ///< changed weights go back to the base's type, rather than stay fp32
  const StoredFormat* layout = nullptr;  ///< one of the family's, whatever layout came in
  Json history = Json::object();         ///< for the Description
  std::string speech;                    ///< for the Description
};

/// Writes the model for other libraries into an empty folder, a tensor at a time. docs/serving.md
/// states what each kind holds. The folder is a MODEL too.
void export_model(const SpeechLlm& llm, const fs::path& folder, const ExportOptions& options);

/// Writes that runtime's files alone.
void export_for_runtime(const SpeechLlm& llm, const Family::ServingTarget& runtime,
                        const fs::path& folder);

}  // namespace shardvox::asr
