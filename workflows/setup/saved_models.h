// What a MODEL or a base stands for. Every rank must make these calls.
#pragma once

#include "engine/comm/job.h"
#include "models/llm_asr/weights/starting_point.h"

namespace shardvox::asr {

inline constexpr std::array<std::pair<const char*, Location Architecture::*>, 3> kBases{
    {{"model.pretrained", &Architecture::pretrained},
     {"model.encoder", &Architecture::encoder},
     {"model.decoder", &Architecture::decoder}}};

/// Opens a MODEL. A pretrained model or a PEFT adapter gives none, and becomes `model.pretrained`
/// in `settings`.
std::optional<SavedModel> open_saved_model(const std::string& key, const Location& location,
                                           Settings& settings, comm::Job& job);

/// Gives a MODEL's `values` to the keys of `settings` that the user left unset.
void take_stored_settings(const SavedModel& saved, Json values, Settings& settings);

/// Adds to `adapters` those that transformers would apply: of a base that is an adapter or lies
/// beside one, or of a `saved` export whose own have changed. A base that is only an adapter
/// becomes the one that this names.
void add_outside_adapters(const std::optional<SavedModel>& saved, Architecture& architecture,
                          lora::Config& adapters, comm::Job& job);

}  // namespace shardvox::asr
