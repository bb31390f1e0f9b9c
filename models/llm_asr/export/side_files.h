// An export's files other than its weights: configs, the tokenizer, the processor and licences.
#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

void patch_json_file(const fs::path& file, const Json& patch);

/// Copies all that `base` has, or for an adapter all but the model's config. It adds what loaders
/// need and the base lacks, and makes the generation config decode as `decode` does. Throws
/// InputError if a file that is needed may be on a hub that cannot be asked.
void write_side_files(const SpeechLlm& llm, const Base& base, const DecodeConfig& decode,
                      bool is_adapter, const fs::path& to);

/// Copies the base's licence and notices alone.
void copy_licences(const Base& base, const fs::path& to);

/// The keys of generation_config.json for the model's request and its search. A null removes one.
Json generation_settings(const SpeechLlm& llm, const DecodeConfig& decode);

/// Gives a key of config.json this value wherever a model or one that it holds has the key.
void set_in_config(const fs::path& file, const std::string& key, const Json& value);

}  // namespace shardvox::asr
