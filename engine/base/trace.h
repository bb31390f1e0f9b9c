#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

namespace shardvox {

/// Adds up where a rank's time goes and, while recording, keeps each span for a Chrome trace.
/// A Span takes the host's time. device::Timeline takes a GPU's.
class Trace {
 public:
  enum class Lane : std::uint8_t {
    compute,
    wait_for_ranks,
    wait_for_data,
    checkpoint,
    transfer,
    offload
  };
  static constexpr std::size_t kLanes = 6;

  class Span {
   public:
    Span(Trace& trace, Lane lane, std::string name)
        : trace_(trace), lane_(lane), name_(std::move(name)) {}
    ~Span() { trace_.add(lane_, std::move(name_), start_); }
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;

   private:
    Trace& trace_;
    Lane lane_;
    std::string name_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

  /// The seconds of all finished spans in a lane.
  double seconds(Lane lane) const;

  /// A span that something else has timed.
  void add(Lane lane, std::string name, std::chrono::steady_clock::time_point start,
           double seconds);

  void start_recording();
  bool recording() const;
  /// Stops recording, and returns the trace events of process `rank`, joined by commas.
  std::string finish_recording(int rank);

 private:
  struct Record {
    Lane lane;
    std::string name;
    double start;
    double seconds;
  };

  void add(Lane lane, std::string name, std::chrono::steady_clock::time_point start);

  mutable std::mutex mutex_;
  std::array<double, kLanes> seconds_{};
  bool recording_ = false;
  std::chrono::steady_clock::time_point origin_;
  std::vector<Record> records_;
};

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace shardvox
