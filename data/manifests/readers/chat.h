// A chat of one turn, as FunASR, ms-swift, NeMo and transformers write it.
#pragma once

#include "data/manifests/reader.h"

namespace shardvox::data {

bool is_chat(const Fields& fields);
/// Throws InputError.
void read_chat(Fields& fields, ParsedUtterance& utterance);

}  // namespace shardvox::data
