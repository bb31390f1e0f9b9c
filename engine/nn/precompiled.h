// The headers that dominate compile time, precompiled once for every file that uses LibTorch.
#pragma once

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>
