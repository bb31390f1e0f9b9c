// The CUDA half of engine/device. CMake picks cuda.cpp or no_cuda.cpp.
#pragma once

#include "engine/device/device.h"

namespace shardvox::device::cuda {

/// How many GPUs this process sees. If none, `reason` says why.
int count(std::string& reason);

/// Whether this host has an NVIDIA driver, yet CUDA cannot start. That is a fault to mend, unlike a
/// host with no GPU.
bool driver_is_unusable();

/// Whether a GPU has bf16 and flash attention, which start with sm_80.
bool is_ampere_or_later(int index);

/// Throws InputError for a GPU that is too old.
std::unique_ptr<Device> open(int index);

/// Queues a copy between any two of device memory and pinned host memory.
void copy(void* to, const void* from, int64_t bytes, void* stream);

/// See nn::copy_aside().
void copy_aside(int index, const std::function<void()>& work);

/// A high-priority stream beside the compute stream of the open GPU.
std::unique_ptr<Stream> make_stream();

/// Like Stream::record() on a GPU's stream, for an event that also keeps the device's time.
Event record_time(Stream& stream);
/// The time between two events of record_time() that have happened.
double seconds_between(const Event& start, const Event& end);

/// LibTorch's current cudaStream_t on a GPU.
void* current_stream(int index);

}  // namespace shardvox::device::cuda
