// The stages of a tokenizer.json around its BPE model. Each refuses by name what it lacks.
#pragma once

#include <functional>

#include "engine/base/json.h"

namespace shardvox::formats {

using Words = std::vector<std::string>;

/// Maps pieces of text to others. `first` says that they start the whole text.
using Stage = std::function<Words(Words, bool first)>;

Stage read_normalizer(const JsonObject& config);
Stage read_pre_tokenizer(const JsonObject& config);
Stage read_decoder(const JsonObject& config);

/// The letters with which a byte-level vocabulary writes these bytes.
std::string byte_level_text(const std::string& bytes);

/// From each token of a byte-level vocabulary to its bytes, which need not be UTF-8.
Stage decode_bytes();

/// The vocabulary's name for a raw byte, such as <0x0A>.
std::string byte_token(unsigned char byte);

}  // namespace shardvox::formats
