// `forced_decoder_ids`, transformers' older way to give a model its language and its task.
#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

/// As in transformers, the model's config stands in for the file, or for its forced tokens.
JsonObject read_generation_config(const hub::Repository& files);

/// The values that the base's forced ids give to keys of kRequestKeys. They are only for a
/// pretrained model as it is: stock configs force English, which says nothing of the data that a
/// model is tuned on. Throws InputError for an id with no meaning, unless `llm` has a language.
Json forced_request(const SpeechLlm& llm);

}  // namespace shardvox::asr
