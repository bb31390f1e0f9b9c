#pragma once

#include "engine/base/json.h"

namespace shardvox::cli {

/// Prints data::Evaluation::summary(), with its "settings", for people.
void print_summary(const Json& summary);

}  // namespace shardvox::cli
