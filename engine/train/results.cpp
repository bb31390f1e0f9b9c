#include "engine/train/results.h"

#include "engine/base/log.h"

namespace shardvox::train {

Json largest_rank(zero::Engine& engine, comm::Runtime& runtime, int64_t bytes_sent_per_step) {
  const int64_t peak = runtime.job.max(runtime.device->peak_memory_bytes());
  Json figures = engine.footprint().to_json();  // shards are equal
  figures.update({{"peak_memory_bytes", peak},
                  {"bytes_sent_per_step", bytes_sent_per_step},
                  {"ranks", runtime.job.size()},
                  {"device", runtime.device->name()}});
  return figures;
}

void write_trace(RunFolder& folder, comm::Job& job) {
  const std::vector<std::string> parts = job.to_leader(job.trace().finish_recording(job.rank()));
  if (!job.leads()) return;
  try {
    folder.write_trace(fmt::format("{{\"traceEvents\":[{}]}}\n", fmt::join(parts, ",")));
    log::info("wrote the trace");
  } catch (const std::runtime_error& error) {
    log::warn("train.trace: {}", error.what());  // not worth a run
  }
}

}  // namespace shardvox::train
