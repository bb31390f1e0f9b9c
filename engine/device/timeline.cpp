#include "engine/device/timeline.h"

#include "engine/device/cuda.h"

namespace shardvox::device {

std::unique_ptr<Trace::Span> Timeline::enter(Trace::Lane lane, std::string name) {
  if (!on_gpu_) return std::make_unique<Trace::Span>(trace_, lane, std::move(name));
  start_gpu_span(lane, std::move(name));
  return nullptr;
}

void Timeline::start_gpu_span(Trace::Lane lane, std::string name) {
  const bool recording = trace_.recording();
  if (open_ && open_->lane == lane && !recording) return;
  if (recording && !origin_) {
    origin_ = cuda::record_time(*cuda::make_stream());  // an idle stream passes it at once
    origin_->synchronize();
    host_origin_ = Clock::now();
  }
  const bool follows_another = open_.has_value();
  stop();
  const Event start = follows_another ? ended_.back().end : cuda::record_time(stream_);
  open_ = Span{lane, std::move(name), recording, start};
}

std::int64_t Timeline::stop() {
  if (open_) {
    open_->end = cuda::record_time(stream_);
    ended_.push_back(std::move(*open_));
    open_.reset();
  }
  return reported_ + std::ssize(ended_);
}

void Timeline::report(std::int64_t count) {
  while (reported_ < count && ended_.front().end->synchronize_for(std::chrono::milliseconds(0))) {
    Span& span = ended_.front();
    const auto start = span.recorded ? host_time_of(span.start) : Clock::time_point::min();
    trace_.add(span.lane, std::move(span.name), start, cuda::seconds_between(span.start, span.end));
    ended_.pop_front();
    ++reported_;
  }
}

Timeline::Clock::time_point Timeline::host_time_of(const Event& event) const {
  const std::chrono::duration<double> since(cuda::seconds_between(origin_, event));
  return host_origin_ + std::chrono::duration_cast<Clock::duration>(since);
}

}  // namespace shardvox::device
