#include <filesystem>

#include "engine/base/log.h"
#include "engine/device/cuda.h"

namespace shardvox::device::cuda {
namespace {
constexpr const char* kReason = "this program was built without CUDA (nvcc was not found)";
}

int count(std::string& reason) {
  reason = kReason;
  if (std::filesystem::exists("/proc/driver/nvidia"))
    log::warn("this host has NVIDIA's driver, but {}, so it can use only the CPU", kReason);
  return 0;
}

bool driver_is_unusable() {
  return false;
}

bool is_ampere_or_later(int /*index*/) {
  throw std::logic_error(kReason);
}

Event record_time(Stream& /*stream*/) {
  throw std::logic_error(kReason);
}

double seconds_between(const Event& /*start*/, const Event& /*end*/) {
  throw std::logic_error(kReason);
}

std::unique_ptr<Device> open(int /*index*/) {
  throw std::logic_error(kReason);
}

void copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, void* /*stream*/) {
  throw std::logic_error(kReason);
}

void copy_aside(int /*index*/, const std::function<void()>& /*work*/) {
  throw std::logic_error(kReason);
}

std::unique_ptr<Stream> make_stream() {
  throw std::logic_error(kReason);
}

void* current_stream(int /*index*/) {
  throw std::logic_error(kReason);
}

}  // namespace shardvox::device::cuda
