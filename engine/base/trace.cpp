#include "engine/base/trace.h"

#include "engine/base/json.h"

namespace shardvox {
namespace {

/// The rows that a viewer shows for each rank.
enum TraceThread : std::uint8_t { kComputeThread, kCommThread, kOffloadThread, kThreadCount };
constexpr std::array<const char*, kThreadCount> kThreadNames{"compute", "communication", "offload"};

struct LaneView {
  const char* category;
  TraceThread thread;
};

/// How each Trace::Lane is shown, in that enum's order.
constexpr std::array<LaneView, Trace::kLanes> kLaneViews{{{"compute", kComputeThread},
                                                          {"wait for ranks", kComputeThread},
                                                          {"wait for data", kComputeThread},
                                                          {"checkpoint", kComputeThread},
                                                          {"communication", kCommThread},
                                                          {"offload", kOffloadThread}}};

}  // namespace

double Trace::seconds(Lane lane) const {
  const std::scoped_lock lock(mutex_);
  return seconds_.at(static_cast<std::size_t>(lane));
}

void Trace::add(Lane lane, std::string name, std::chrono::steady_clock::time_point start) {
  add(lane, std::move(name), start, seconds_since(start));
}

void Trace::add(Lane lane, std::string name, std::chrono::steady_clock::time_point start,
                double seconds) {
  const std::scoped_lock lock(mutex_);
  seconds_.at(static_cast<std::size_t>(lane)) += seconds;
  if (!recording_ || start < origin_) return;
  records_.push_back(
      {lane, std::move(name), std::chrono::duration<double>(start - origin_).count(), seconds});
}

bool Trace::recording() const {
  const std::scoped_lock lock(mutex_);
  return recording_;
}

void Trace::start_recording() {
  const std::scoped_lock lock(mutex_);
  recording_ = true;
  origin_ = std::chrono::steady_clock::now();
}

std::string Trace::finish_recording(int rank) {
  const auto label = [rank](const char* kind, int thread, const std::string& name) {
    return Json{
        {"ph", "M"}, {"name", kind}, {"pid", rank}, {"tid", thread}, {"args", {{"name", name}}}};
  };
  // Thread ids are unique across ranks, as viewers expect of real ones.
  const int first_thread = 1 + rank * kThreadCount;
  Json events = Json::array({label("process_name", first_thread, fmt::format("rank {}", rank))});
  for (int thread = 0; thread < kThreadCount; ++thread)
    events.push_back(label("thread_name", first_thread + thread, kThreadNames.at(thread)));
  const std::scoped_lock lock(mutex_);
  for (const Record& record : records_) {
    const LaneView& view = kLaneViews.at(static_cast<std::size_t>(record.lane));
    events.push_back({{"ph", "X"},
                      {"name", record.name},
                      {"cat", view.category},
                      {"pid", rank},
                      {"tid", first_thread + view.thread},
                      {"ts", record.start * 1e6},
                      {"dur", record.seconds * 1e6}});
  }
  recording_ = false;
  records_.clear();
  const std::string list = dump_json(events);
  return list.substr(1, list.size() - 2);
}

}  // namespace shardvox
