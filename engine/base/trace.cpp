#include "engine/base/trace.h"

#include "engine/base/json.h"

namespace shardvox {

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
  constexpr std::array<const char*, kLanes> kNames{"compute",    "wait for ranks", "wait for data",
                                                   "checkpoint", "communication",  "offload"};
  const auto label = [rank](const char* kind, int thread, const std::string& name) {
    return Json{
        {"ph", "M"}, {"name", kind}, {"pid", rank}, {"tid", thread}, {"args", {{"name", name}}}};
  };
  // Thread ids are unique across ranks, as viewers expect of real ones.
  const int main = 3 * rank + 1;
  Json events = Json::array({label("process_name", main, fmt::format("rank {}", rank)),
                             label("thread_name", main, "compute"),
                             label("thread_name", main + 1, "communication"),
                             label("thread_name", main + 2, "offload")});
  const std::scoped_lock lock(mutex_);
  for (const Record& record : records_) {
    events.push_back({{"ph", "X"},
                      {"name", record.name},
                      {"cat", kNames.at(static_cast<std::size_t>(record.lane))},
                      {"pid", rank},
                      {"tid", main + std::max(0, static_cast<int>(record.lane) -
                                                     static_cast<int>(Lane::checkpoint))},
                      {"ts", record.start * 1e6},
                      {"dur", record.seconds * 1e6}});
  }
  recording_ = false;
  records_.clear();
  const std::string list = dump_json(events);
  return list.substr(1, list.size() - 2);
}

}  // namespace shardvox
