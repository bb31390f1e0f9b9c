// Opening models on all ranks at once. Every rank must make these calls.
#pragma once

#include "models/llm_asr/weights/starting_point.h"
#include "workflows/setup/hardware.h"
#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// Opens a MODEL, and gives its architecture to the keys of `settings` that the user left unset.
/// A pretrained speech LLM becomes `model.pretrained`, and has nothing to lay over that.
std::optional<SavedModel> open_saved_model(const std::string& key, const Location& location,
                                           Settings& settings, comm::Job& job);

/// Rank 0 goes first, so that it alone downloads where hosts share a cache, and so that a hub
/// name means one commit for all.
std::unique_ptr<SpeechLlm> build_model(Architecture& architecture, std::uint64_t seed,
                                       int64_t slice_elements, comm::Job& job);

/// The files that a model was read from. `saved` is SavedModel::folder, or empty. Any one rank may
/// call.
std::vector<fs::path> files_of_model(const SpeechLlm& llm, const fs::path& saved);

/// Reads what the normalisers need. Throws InputError if `config` asks for what the model cannot
/// do.
void prepare_decoding(const SpeechLlm& llm, DecodeConfig& config, comm::Job& job);

/// The model of a run as it starts, adapters included.
struct ResolvedModel {
  BoundConfig bound;  ///< the user's keys, then the model's, with the defaults for the hardware
  std::unique_ptr<SpeechLlm> llm;
};

ResolvedModel resolve_model(BoundConfig given, const Hardware& hardware, comm::Job& job);

}  // namespace shardvox::asr
