// The list of the families, and the choice among them.
#pragma once

#include "models/llm_asr/families/family.h"

namespace shardvox::asr {

/// Reads configs and tensor headers. Throws InputError for a model that no family knows.
Family open_family(const Architecture& architecture);

/// Whether a folder has the config file of some family's pretrained model.
bool holds_pretrained_model(const fs::path& folder);

// Each is the one function of its family's file.
Family open_composed(const Architecture& architecture);
Family open_qwen3_asr(const hub::Repository& files, const Architecture& architecture);
Family open_fun_asr_nano(const hub::Repository& files, const Architecture& architecture);
Family open_qwen2_audio(const hub::Repository& files, const Architecture& architecture);
Family open_voxtral(const hub::Repository& files, const Architecture& architecture);
Family open_whisper(const hub::Repository& files, const Architecture& architecture);

}  // namespace shardvox::asr
