// Checks of a cluster, for before a long run. All ranks must call each.
#pragma once

#include "engine/base/json.h"
#include "engine/comm/runtime.h"

namespace shardvox::comm {

/// Sentences for the user, to which each check adds what it finds wrong.
using Advice = std::vector<std::string>;

/// Each rank's host, device, memory, cores and threads.
Json check_placement(Runtime& runtime, Advice& advice);

/// `path`, or else the nearest folder above it that exists.
fs::path nearest_folder(fs::path path);

/// Whether rank 0 can write in `folder`, and all ranks then see it. It leaves nothing there.
bool check_shared_folder(const fs::path& folder, Job& job, Advice& advice);

/// The bytes that each rank sends in a second in each large collective, and the seconds of a small
/// all-reduce. Empty on one rank.
Json time_collectives(Runtime& runtime);

}  // namespace shardvox::comm
