#pragma once

#include "engine/comm/runtime.h"

namespace shardvox::tests {

/// The runtime of the rank tests. GoogleTest offers no way to pass it to them.
comm::Runtime& runtime();

}  // namespace shardvox::tests
