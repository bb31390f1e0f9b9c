// The one place that knows how earlier releases wrote a checkpoint's index.
#pragma once

#include "engine/base/json.h"

namespace shardvox::checkpoint {

/// An index of any release, as this one would have written it. Damage is left as it is, for
/// whoever reads the field to report.
Json upgrade_index(Json index);

}  // namespace shardvox::checkpoint
