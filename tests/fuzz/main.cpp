// libFuzzer's entry points. SHARDVOX_FUZZ names the target; it works in the current folder.
#include <fmt/format.h>

#include <cstdlib>

#include "tests/fuzz/targets.h"

namespace {

const shardvox::tests::FuzzTarget& target() {
  const char* name = std::getenv("SHARDVOX_FUZZ");
  static const auto chosen = shardvox::tests::fuzz_targets().at(name != nullptr ? name : "");
  return chosen;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  namespace fs = shardvox::fs;
  fs::create_directories("corpus");
  fs::create_directories("work");
  int number = 0;
  for (const std::string& seed : target().seeds(fs::absolute("work")))
    shardvox::write_atomically(fmt::format("corpus/seed-{}", number++), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  shardvox::tests::accepts(target(), {data, size}, shardvox::fs::absolute("work"));
  return 0;
}
// NOLINTEND(readability-identifier-naming)
