#pragma once

#include "engine/base/json.h"
#include "models/llm_asr/encoders/encoder.h"

namespace shardvox::asr {

/// Whether a config is that of wav2vec 2.0, HuBERT or WavLM.
bool is_waveform_encoder(const JsonObject& config);

/// Convolutions on the waveform, a convolution for the positions, and transformer layers. Each
/// utterance is computed as it would be alone. The names after "encoder." are transformers' own.
std::unique_ptr<Encoder> make_waveform_encoder(const JsonObject& config,
                                               const JsonObject& front_end);

/// The config's keys that ask for dropout or masks in training, which the encoder does not apply.
std::vector<std::string> waveform_regularisers(const JsonObject& config);

}  // namespace shardvox::asr
