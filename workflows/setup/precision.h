#pragma once

#include "engine/zero/config.h"
#include "workflows/setup/hardware.h"

namespace shardvox::asr {

/// What train.precision comes to. `resumed` is the type of the run that goes on, if there is one.
/// Throws InputError if the user asked for a type that the device or the model cannot compute in.
zero::Precision choose_precision(zero::Precision asked, const Hardware& hardware,
                                 bool overflows_fp16, std::optional<zero::Precision> resumed = {});

/// The train.precision among some stored settings, if they have one.
std::optional<zero::Precision> stored_precision(const Json& stored);

}  // namespace shardvox::asr
