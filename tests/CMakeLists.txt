find_package(GTest REQUIRED)
include(GoogleTest)

add_library(shardvox_kernel_tests OBJECT
  kernels/product_test.cpp kernels/quantise_test.cpp kernels/update_test.cpp
  engine/attention_test.cpp engine/cached_attention_test.cpp engine/nn_test.cpp
  lora/adapter_test.cpp)
target_link_libraries(shardvox_kernel_tests PUBLIC shardvox::lora GTest::gmock_main)
shardvox_use_torch_header(shardvox_kernel_tests)

add_executable(shardvox-tests
  engine/base_test.cpp engine/optim_test.cpp engine/partition_test.cpp engine/placement_test.cpp
  engine/schedule_test.cpp engine/train_test.cpp
  formats/strided_view_test.cpp
  fuzz/targets.cpp fuzz/weight_targets.cpp
  lora/peft_test.cpp
  models/families_test.cpp models/joining_test.cpp models/search_test.cpp
  models/template_prompt_test.cpp
  engine/text_test.cpp data/data_test.cpp data/levenshtein_test.cpp data/manifest_test.cpp)
target_link_libraries(shardvox-tests PRIVATE shardvox_kernel_tests shardvox::workflows)
shardvox_use_torch_header(shardvox-tests)
# One process for each device, since most tests take less time than LibTorch does to load.
add_test(NAME units.cpu COMMAND shardvox-tests --gtest_filter=-*/CUDA)
add_test(NAME units.cuda COMMAND shardvox-tests --gtest_filter=*/CUDA)
set_tests_properties(units.cpu units.cuda PROPERTIES
  TIMEOUT 600 FAIL_REGULAR_EXPRESSION "Running 0 tests")
set_tests_properties(units.cuda PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")

# The same kernel tests on the .cu sources, compiled for the host. A grid of few blocks makes every
# kernel stride. The kernels that only a CPU has come under the same sanitizers.
list(TRANSFORM SHARDVOX_KERNEL_OPS REPLACE ".+" ${PROJECT_SOURCE_DIR}/kernels/\\0_cuda.cu
     OUTPUT_VARIABLE cuda_sources)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_executable(shardvox-shim-tests ${cuda_sources} cuda_shim/as_cpu.cpp cuda_shim/grid.cpp
  ../kernels/attention_cpu.cpp ../kernels/few_rows_cpu.cpp ../kernels/product_cpu.cpp)
# AddressSanitizer takes a jump between fibers for a function that never returns.
set_source_files_properties(cuda_shim/grid.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=address)
set_target_properties(shardvox-shim-tests PROPERTIES UNITY_BUILD OFF)
set(sanitizers -fsanitize=address,alignment,shift,float-cast-overflow -fno-sanitize-recover=all)
target_compile_options(shardvox-shim-tests PRIVATE ${sanitizers} -O1 -g1 -Wno-unknown-pragmas)
target_compile_definitions(shardvox-shim-tests PRIVATE SHARDVOX_MAX_BLOCKS=3
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3)")
target_include_directories(shardvox-shim-tests PRIVATE cuda_shim)
target_link_options(shardvox-shim-tests PRIVATE ${sanitizers})
target_link_libraries(shardvox-shim-tests PRIVATE shardvox_kernel_tests)
add_test(NAME cuda_kernels_on_the_host COMMAND shardvox-shim-tests --gtest_filter=*/CudaOnHost)
set_tests_properties(cuda_kernels_on_the_host PROPERTIES
  TIMEOUT 600 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0 FAIL_REGULAR_EXPRESSION "Running 0 tests")

if(SHARDVOX_WITH_CUDA)
  add_subdirectory(dry_gpu)
  # What a build without nvcc takes instead, so that it is compiled and checked with the rest.
  add_library(shardvox_without_cuda OBJECT ../engine/device/no_cuda.cpp ../engine/comm/no_nccl.cpp)
  target_link_libraries(shardvox_without_cuda PRIVATE shardvox::engine)
  shardvox_use_torch_header(shardvox_without_cuda)
endif()

# Every rank runs the same tests together.
add_executable(shardvox-rank-tests support/rank_main.cpp support/small_model.cpp
  engine/activations_test.cpp engine/communicator_test.cpp engine/streams_test.cpp
  engine/zero_test.cpp)
target_link_libraries(shardvox-rank-tests PRIVATE shardvox::engine GTest::gmock)
shardvox_use_torch_header(shardvox-rank-tests)
function(add_rank_test name ranks)
  add_test(NAME ${name}
    COMMAND ${emulate} ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --timeout 300 --quiet
            --mca pml ob1 --mca btl self,vader -n ${ranks} $<TARGET_FILE:shardvox-rank-tests> ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 320 SKIP_REGULAR_EXPRESSION "SKIPPED: too few GPUs")
endfunction()
foreach(ranks 1 2 3 4)
  add_rank_test(ranks.cpu.${ranks} ${ranks} cpu --gtest_filter=-Streams.*)
  add_rank_test(ranks.cuda.${ranks} ${ranks} cuda --gtest_filter=-Streams.*)
endforeach()
add_rank_test(ranks.cuda_through_mpi.3 3 cuda-mpi --gtest_filter=-Streams.*)
add_rank_test(ranks.streams 2 cpu --gtest_filter=Streams.*)

# The CUDA cases again, on the dry GPU as it computes. There they are never skipped.
if(SHARDVOX_WITH_CUDA)
  block()
    set(emulate ${CMAKE_CURRENT_SOURCE_DIR}/dry_gpu/emulate $<TARGET_FILE:shardvox_dry_gpu>)
    foreach(sm 75 90)
      add_test(NAME emulated.units.sm_${sm}
        COMMAND ${emulate} $<TARGET_FILE:shardvox-tests> --gtest_filter=*/CUDA)
      set_tests_properties(emulated.units.sm_${sm} PROPERTIES
        TIMEOUT 600 ENVIRONMENT DRY_GPU_SM=${sm} FAIL_REGULAR_EXPRESSION "Running 0 tests|SKIPPED")
    endforeach()
    add_rank_test(emulated.ranks.1 1 cuda --gtest_filter=-Streams.*)
    add_rank_test(emulated.ranks.4 4 cuda --gtest_filter=-Streams.*)
    add_rank_test(emulated.ranks_through_mpi.3 3 cuda-mpi --gtest_filter=-Streams.*)
  endblock()
endif()

# Preloaded, it makes every file system one that has no locks and no extended attributes.
add_library(shardvox_bare_file_system MODULE support/bare_file_system.cpp)
set_target_properties(shardvox_bare_file_system PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(shardvox-probe support/probe.cpp)
target_link_libraries(shardvox-probe PRIVATE shardvox::workflows)
shardvox_use_torch_header(shardvox-probe)

# Other builds compile its entry points too, so that they are checked with the rest.
if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  add_executable(shardvox-fuzz fuzz/main.cpp fuzz/targets.cpp fuzz/weight_targets.cpp)
  target_link_options(shardvox-fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(shardvox-fuzz OBJECT fuzz/main.cpp)
endif()
target_link_libraries(shardvox-fuzz PRIVATE shardvox::data shardvox::hub)
