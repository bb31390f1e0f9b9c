# Finds LibTorch in PyTorch's wheel or in a LibTorch archive: set LibTorch_ROOT to the folder that
# holds include/ and lib/, or let the Python on PATH say where its torch is.
#
# PyTorch's own CMake package is not used: a CUDA wheel's package demands a CUDA toolkit.
# Defines LibTorch::cpu and, for the CUDA path, LibTorch::cudart and LibTorch::cuda.

if(NOT LibTorch_ROOT AND NOT DEFINED ENV{LibTorch_ROOT})
  execute_process(
    COMMAND python3 -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE python_torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(LibTorch_INCLUDE_DIR ATen/ATen.h HINTS ${python_torch}/include)
find_library(LibTorch_CPU_LIBRARY torch_cpu HINTS ${python_torch}/lib)
if(LibTorch_INCLUDE_DIR)
  file(STRINGS ${LibTorch_INCLUDE_DIR}/torch/headeronly/version.h version_lines REGEX "_M..OR [0-9]")
  string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
  list(JOIN version_parts . LibTorch_VERSION)
endif()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_CPU_LIBRARY LibTorch_INCLUDE_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Run `pip install torch`, or set LibTorch_ROOT.")
cmake_path(GET LibTorch_CPU_LIBRARY PARENT_PATH LibTorch_LIBRARY_DIR)

# LibTorch ships its own fmt headers, which must not shadow the ones that spdlog was built with.
set(torch_headers ${CMAKE_BINARY_DIR}/libtorch-include)
file(MAKE_DIRECTORY ${torch_headers})
foreach(folder ATen c10 caffe2 torch)
  file(CREATE_LINK ${LibTorch_INCLUDE_DIR}/${folder} ${torch_headers}/${folder} SYMBOLIC)
endforeach()

add_library(LibTorch::cpu INTERFACE IMPORTED)
target_include_directories(LibTorch::cpu INTERFACE ${torch_headers})
target_link_libraries(LibTorch::cpu INTERFACE
  ${LibTorch_CPU_LIBRARY} ${LibTorch_LIBRARY_DIR}/libc10.so)

if(SHARDVOX_WITH_CUDA)
  if(NOT EXISTS ${LibTorch_LIBRARY_DIR}/libc10_cuda.so)
    message(FATAL_ERROR "nvcc was found, but the LibTorch in ${LibTorch_LIBRARY_DIR} has no CUDA. "
                        "Use a CUDA build of LibTorch, or pass -DSHARDVOX_CUDA=OFF.")
  endif()
  # A process must hold one CUDA runtime and one NCCL, so the wheel's copies come first.
  cmake_path(SET wheels NORMALIZE ${LibTorch_LIBRARY_DIR}/../../nvidia)
  find_library(LibTorch_CUDART_LIBRARY libcudart.so.${SHARDVOX_CUDA_MAJOR} REQUIRED
    HINTS ${wheels}/cu${SHARDVOX_CUDA_MAJOR}/lib ${wheels}/cuda_runtime/lib
          ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  find_library(LibTorch_NCCL_LIBRARY NAMES libnccl.so.2 nccl REQUIRED
    HINTS ${wheels}/nccl/lib ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  find_path(LibTorch_NCCL_INCLUDE_DIR nccl.h REQUIRED
    HINTS ${wheels}/nccl/include ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

  add_library(LibTorch::cudart INTERFACE IMPORTED)
  target_link_libraries(LibTorch::cudart INTERFACE ${LibTorch_CUDART_LIBRARY})
  add_library(LibTorch::cuda INTERFACE IMPORTED)
  target_include_directories(LibTorch::cuda INTERFACE
    ${LibTorch_NCCL_INCLUDE_DIR} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(LibTorch::cuda INTERFACE
    LibTorch::cpu LibTorch::cudart ${LibTorch_LIBRARY_DIR}/libc10_cuda.so ${LibTorch_NCCL_LIBRARY})
endif()
