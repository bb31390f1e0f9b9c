// The CUDA half of engine/device. CMake picks cuda.cpp or no_cuda.cpp.
#pragma once

#include "engine/device/device.h"

namespace shardvox::device::cuda {

/// How many GPUs this process sees. If none, `reason` says why.
int count(std::string& reason);

std::unique_ptr<Device> open(int index);

/// Queues a copy between any two of device memory and pinned host memory.
void copy(void* to, const void* from, int64_t bytes, void* stream);

/// See nn::copy_aside().
void copy_aside(int index, const std::function<void()>& work);

/// A high-priority stream beside the compute stream of the open GPU.
std::unique_ptr<Stream> make_stream();

/// LibTorch's current cudaStream_t on a GPU.
void* current_stream(int index);

}  // namespace shardvox::device::cuda
