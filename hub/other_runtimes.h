#pragma once

#include "hub/repository.h"

namespace shardvox::hub {

/// Throws InputError, naming the runtime, if a file or a folder holds a model that has been
/// converted for one and has no weights that can be read here.
void refuse_converted_model(const std::string& key, const fs::path& path);

}  // namespace shardvox::hub
