#include "engine/comm/rates.h"

namespace shardvox::comm {
namespace {

// Assumed, not measured: an H100 with NVLink and PCIe 5, on a host with 400 Gbit/s and an NVMe
// disk.
constexpr Rates kTypicalGpu{.flops = 40e12,
                            .memory = 2.5e12,
                            .within_host = 300e9,
                            .between_hosts = 45e9,
                            .host_memory = 25e9,
                            .disk = 1e9,
                            .latency = 30e-6};
constexpr double kTensorCoreGain = 14;

// One recent core, on a host with 10 Gbit/s.
constexpr Rates kTypicalCpu{.flops = 80e9,
                            .memory = 15e9,
                            .within_host = 4e9,
                            .between_hosts = 1.1e9,
                            .host_memory = 15e9,
                            .disk = 1e9,
                            .latency = 200e-6};
constexpr double kCpuBf16Gain = 2;

}  // namespace

void Rates::describe(Settings& settings) {
  const auto add = [&](const char* name, double& rate, const char* meaning) {
    settings.add(name, rate, meaning).at_least(0);
  };
  add("rates.flops", flops,
      "For estimates of time: a rank's FLOP/s in large matrix products. `doctor` measures each "
      "rate, and 0 assumes a typical one.");
  add("rates.memory", memory, "The bytes a second that a rank reads and writes on its device.");
  add("rates.within_host", within_host, "Those that it sends to the others on its host.");
  add("rates.between_hosts", between_hosts, "Those that a whole host sends to other hosts.");
  add("rates.host_memory", host_memory, "Those that a rank copies from host memory to its device.");
  add("rates.disk", disk, "Those that it reads from the disk of `zero.offload_dir`.");
  add("rates.latency", latency, "The seconds of a small collective.");
  settings.declare(Effect::none, {"rates."});
}

Rates Rates::completed(bool cuda, bool has_16_bit_products) const {
  Rates all = cuda ? kTypicalGpu : kTypicalCpu;
  if (has_16_bit_products) all.flops *= cuda ? kTensorCoreGain : kCpuBf16Gain;
  for (const auto rate : {&Rates::flops, &Rates::memory, &Rates::within_host, &Rates::between_hosts,
                          &Rates::host_memory, &Rates::disk, &Rates::latency}) {
    if (this->*rate > 0) all.*rate = this->*rate;
  }
  return all;
}

}  // namespace shardvox::comm
