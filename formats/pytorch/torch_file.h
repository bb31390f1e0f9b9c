// The files of torch.save().
#pragma once

#include "engine/base/weights.h"

namespace shardvox::formats {

/// Safetensors or PyTorch's format, whichever the content is. Of the latter it gives the state
/// dict, from inside any wrapper that FunASR, Lightning or DeepSpeed puts around it.
Weights read_weight_file(const fs::path& path);

/// Streams the tensors into a file that holds {"state_dict": tensors}.
void write_torch_file(const fs::path& path, const Weights& tensors);

}  // namespace shardvox::formats
