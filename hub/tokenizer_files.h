#pragma once

#include "hub/repository.h"

namespace shardvox::hub {

/// A model's tokenizer.json. Qwen's releases may have only vocab.json and merges.txt, from which
/// the same is put together. `folder` is empty, or a subfolder that ends in "/".
JsonObject read_tokenizer(const Repository& files, const std::string& folder = "");

}  // namespace shardvox::hub
