cmake_minimum_required(VERSION 3.25)
project(shardvox VERSION 0.1.0 LANGUAGES C CXX)

option(SHARDVOX_TESTS "Build the tests, the benchmarks and the reference probe" OFF)
option(SHARDVOX_WERROR "Treat compiler warnings as errors" OFF)
set(SHARDVOX_CUDA AUTO CACHE STRING "Build the CUDA path: ON, OFF, or AUTO (when nvcc is found)")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(Toolchain)
include(Dependencies)

add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(lora)
add_subdirectory(models/llm_asr)
add_subdirectory(tools)
include(Install)

if(SHARDVOX_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
