// The fuzz targets that read weights.
#pragma once

#include "tests/fuzz/targets.h"

namespace shardvox::tests {

FuzzTarget safetensors_target();
FuzzTarget torch_file_target();
/// Its input is JSON that describes the files' pickles, so that changes reach what joins the
/// shards.
FuzzTarget deepspeed_target();

}  // namespace shardvox::tests
