#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace dry_gpu {

/// From the environment: DRY_GPU_ and a field's name in capitals.
struct Options {
  static std::string text(const char* variable, const std::string& otherwise) {
    const char* value = std::getenv(variable);
    return value == nullptr ? otherwise : value;
  }
  static std::int64_t number(const char* variable, std::int64_t otherwise) {
    return std::stoll(text(variable, std::to_string(otherwise)));
  }

  /// Where ranks meet, and leave steps-RANK.jsonl and totals-RANK.jsonl.
  std::filesystem::path folder = text("DRY_GPU_FOLDER", "");
  /// 0 leaves out the checks of buffers and their order, for timing the host.
  bool checks = number("DRY_GPU_CHECKS", 1) != 0;
  /// 1 gives the device real memory, and runs each launch at once on the CPU.
  bool computes = number("DRY_GPU_COMPUTES", 0) != 0;

  int count = static_cast<int>(number("DRY_GPU_COUNT", 8));
  int sm = static_cast<int>(number("DRY_GPU_SM", 90));
  /// The newest CUDA that the driver supports, as 13000 for 13.0; 0 for no driver.
  int driver = static_cast<int>(number("DRY_GPU_DRIVER", 13000));
  std::int64_t memory_mib = number("DRY_GPU_MEMORY_MIB", 81920);
  /// The part of the device's memory that other processes hold.
  std::int64_t taken_mib = number("DRY_GPU_TAKEN_MIB", 0);
  std::int64_t pinned_mib = number("DRY_GPU_PINNED_MIB", 81920);

  /// With simulated_ranks.cpp, the size of the job, of which this process is rank 0.
  int simulated_ranks = static_cast<int>(number("DRY_GPU_SIMULATED_RANKS", 0));
  /// No other rank says its colour then, so these are the sizes of the splits in turn, as "8 16".
  std::string split_sizes = text("DRY_GPU_SPLIT_SIZES", "");

  // Faults to inject. Each counts from 1, and 0 is never.
  std::int64_t fail_launch = number("DRY_GPU_FAIL_LAUNCH", 0);  ///< and all after it
  std::int64_t block_launch = number("DRY_GPU_BLOCK_LAUNCH", 0);
  /// This collective loses a peer, and later launches block behind it.
  std::int64_t fail_collective = number("DRY_GPU_FAIL_COLLECTIVE", 0);
  /// This one of the waits of a stream for an event does nothing.
  std::int64_t skip_wait = number("DRY_GPU_SKIP_WAIT", 0);
};

inline const Options& options() {
  static const Options& read = *new Options;  // never destroyed: CUDA is called as a process exits
  return read;
}

}  // namespace dry_gpu
