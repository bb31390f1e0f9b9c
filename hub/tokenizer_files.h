#pragma once

#include "hub/repository.h"

namespace shardvox::hub {

/// Where a model's tokenizer is. transformers' Trainer may leave it out of a checkpoint, and it is
/// then the one in the folder above, or else that of the base which the config names.
Repository find_tokenizer_files(const Repository& files, const std::string& folder);

/// A model's tokenizer.json. Qwen's releases may have only vocab.json and merges.txt, from which
/// the same is put together. `folder` is empty, or a subfolder that ends in "/".
JsonObject read_tokenizer(const Repository& files, const std::string& folder = "");

}  // namespace shardvox::hub
