#pragma once

#include <deque>
#include <optional>

#include "engine/base/trace.h"
#include "engine/device/stream.h"

namespace shardvox::device {

/// Times the work of one stream for a Trace.
///
/// On a CPU the host's clock does. A GPU runs behind the host, so there each span lies between two
/// events, which are read once the device has passed them. The host never waits for one.
class Timeline {
 public:
  Timeline(Trace& trace, Stream& stream, bool on_gpu)
      : trace_(trace), stream_(stream), on_gpu_(on_gpu) {}

  /// Starts a span. On a CPU it ends when the result is dropped. On a GPU this is start_gpu_span().
  [[nodiscard]] std::unique_ptr<Trace::Span> enter(Trace::Lane lane, std::string name);
  /// Starts a span on a GPU, which lasts until the next one or stop(). Spans of one lane are joined
  /// unless the trace is recording.
  void start_gpu_span(Trace::Lane lane, std::string name);
  /// Ends the open span, and returns how many spans have ended so far.
  std::int64_t stop();
  /// Gives the trace those of the first `count` spans that the device has finished.
  void report(std::int64_t count);

 private:
  using Clock = std::chrono::steady_clock;

  struct Span {
    Trace::Lane lane;
    std::string name;
    bool recorded;
    Event start;
    Event end;
  };

  Clock::time_point host_time_of(const Event& event) const;

  Trace& trace_;
  Stream& stream_;
  bool on_gpu_;
  std::optional<Span> open_;
  std::deque<Span> ended_;
  std::int64_t reported_ = 0;
  // One moment on both clocks, which places a recorded span among the host's.
  Event origin_;
  Clock::time_point host_origin_;
};

}  // namespace shardvox::device
