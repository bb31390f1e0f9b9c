#include "engine/train/meter.h"

#include "engine/train/results.h"

namespace shardvox::train {

void Meter::add(double work, int64_t bytes_sent) {
  last_ended_ = std::chrono::steady_clock::now();
  most_bytes_sent_ = std::max(most_bytes_sent_, bytes_sent);
  steps_ += 1;
  if (steps_ == 1) {
    warmed_up_ = last_ended_;
    if (!config_.trace.empty()) job_.trace().start_recording();
    return;
  }
  work_ += work;
  speed_ = work_ / seconds_since(warmed_up_);
  if (steps_ > config_.trace_steps) finish_trace();
}

void Meter::finish_trace() {
  if (job_.trace().recording()) write_trace(folder_, job_);
}

}  // namespace shardvox::train
