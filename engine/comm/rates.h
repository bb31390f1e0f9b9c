#pragma once

#include "engine/base/settings.h"

namespace shardvox::comm {

/// How fast a rank's hardware is while all ranks work. 0 is unknown.
struct Rates {
  double flops = 0;
  // These are in bytes a second.
  double memory = 0;
  double within_host = 0;
  double between_hosts = 0;  ///< for all of a host's ranks together
  double host_memory = 0;
  double disk = 0;
  double latency = 0;  ///< seconds

  void describe(Settings& settings);
  /// These rates, with a typical machine's in place of the unknown ones.
  Rates completed(bool cuda, bool has_16_bit_products) const;
  bool operator==(const Rates&) const = default;
};

}  // namespace shardvox::comm
