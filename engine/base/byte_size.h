#pragma once

#include "engine/base/settings.h"

namespace shardvox {

/// A setting that is a number of bytes, or a text such as "24GiB" or "1.5 GB".
struct ByteSize {
  int64_t bytes = 0;

  bool operator==(const ByteSize&) const = default;
};

void read_setting(const Given& given, ByteSize& field);
/// Writes a size in the largest unit that divides it.
Json write_setting(const ByteSize& field);

}  // namespace shardvox
