// Opening models on all ranks at once. Every rank must make these calls.
#pragma once

#include "workflows/setup/hardware.h"
#include "workflows/setup/run_config.h"
#include "workflows/setup/saved_models.h"

namespace shardvox::asr {

/// Rank 0 goes first, so that it alone downloads where hosts share a cache, and so that a hub
/// name means one commit for all.
std::unique_ptr<SpeechLlm> build_model(Architecture& architecture, std::uint64_t seed,
                                       int64_t slice_elements, comm::Job& job);

/// The files that a model was read from. `saved` is SavedModel::folder, or empty. Any one rank may
/// call.
std::vector<fs::path> files_of_model(const SpeechLlm& llm, const fs::path& saved);

/// Whether the model must be built again with model.untie_head, as transformers and PEFT would have
/// it. A `saved` model has settled that for its base.
bool has_own_head(const SpeechLlm& llm, const std::optional<SavedModel>& saved,
                  const lora::Config& adapters, comm::Job& job);

/// The normaliser of `config`, with what it needs read.
data::Cleanup open_normaliser(const SpeechLlm& llm, const DecodeConfig& config, comm::Job& job);

/// The model of a run as it starts, adapters included.
struct ResolvedModel {
  BoundConfig bound;  ///< the user's keys, then the model's, with the defaults for the hardware
  std::unique_ptr<SpeechLlm> llm;
};

ResolvedModel resolve_model(BoundConfig given, const Hardware& hardware, comm::Job& job);

}  // namespace shardvox::asr
