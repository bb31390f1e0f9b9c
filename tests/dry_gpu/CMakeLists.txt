# Preloaded, this stands in for CUDA's libraries. docs/gpu.md says what it shows.
cmake_path(SET wheels NORMALIZE ${LibTorch_LIBRARY_DIR}/../../nvidia)
find_path(SHARDVOX_CUDNN_INCLUDE_DIR cudnn.h REQUIRED
  HINTS ${wheels}/cudnn/include ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

add_library(shardvox_dry_gpu SHARED arithmetic.cpp cublas.cpp cudart.cpp cudnn.cpp cufft.cpp gpu.cpp
  mailbox.cpp memory.cpp nccl.cpp order.cpp own_kernels.cpp)
target_include_directories(shardvox_dry_gpu PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(shardvox_dry_gpu SYSTEM PUBLIC
  ${LibTorch_NCCL_INCLUDE_DIR} ${SHARDVOX_CUDNN_INCLUDE_DIR} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(shardvox_dry_gpu PRIVATE SHARDVOX_WITH_CUDA=1
  DRY_GPU_ARITHMETIC_MODULE="${PROJECT_BINARY_DIR}/dry_gpu/libarithmetic.so")
target_link_libraries(shardvox_dry_gpu PRIVATE fmt::fmt)
# LibTorch opens the driver by its name, and so finds this.
set_target_properties(shardvox_dry_gpu PROPERTIES UNITY_BUILD OFF OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/dry_gpu)

# The shim's headers take the place of CUDA's, so the kernels are a target of their own.
add_library(shardvox_dry_gpu_kernels OBJECT computing/kernels.cpp ../cuda_shim/grid.cpp)
target_include_directories(shardvox_dry_gpu_kernels PRIVATE ../cuda_shim ${PROJECT_SOURCE_DIR})
target_include_directories(shardvox_dry_gpu_kernels SYSTEM PRIVATE
  ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(shardvox_dry_gpu_kernels PRIVATE SHARDVOX_WITH_CUDA=1)
target_compile_options(shardvox_dry_gpu_kernels PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)
target_link_libraries(shardvox_dry_gpu_kernels PRIVATE fmt::fmt)
set_target_properties(shardvox_dry_gpu_kernels PROPERTIES UNITY_BUILD OFF
  POSITION_INDEPENDENT_CODE ON)

add_library(shardvox_dry_gpu_arithmetic MODULE computing/attention.cpp computing/module.cpp
  computing/operators.cpp computing/products.cpp)
target_link_libraries(shardvox_dry_gpu_arithmetic PRIVATE
  shardvox_dry_gpu shardvox_dry_gpu_kernels LibTorch::cpu fmt::fmt)
# The kernels must not be taken for the program's own, which have the same names.
target_link_options(shardvox_dry_gpu_arithmetic PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(shardvox_dry_gpu_arithmetic PROPERTIES OUTPUT_NAME arithmetic
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/dry_gpu)

add_library(shardvox_simulated_ranks SHARED simulated_ranks.cpp)
target_include_directories(shardvox_simulated_ranks PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(shardvox_simulated_ranks PRIVATE fmt::fmt MPI::MPI_C)
target_compile_definitions(shardvox_simulated_ranks PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
set_target_properties(shardvox_simulated_ranks PROPERTIES UNITY_BUILD OFF OUTPUT_NAME simulated-ranks
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/dry_gpu)

add_executable(shardvox-dry-gpu-tests faults_test.cpp)
set_target_properties(shardvox-dry-gpu-tests PROPERTIES UNITY_BUILD OFF)
target_link_libraries(shardvox-dry-gpu-tests PRIVATE shardvox_dry_gpu shardvox::kernels GTest::gtest_main)
gtest_discover_tests(shardvox-dry-gpu-tests PROPERTIES TIMEOUT 60)
