add_executable(shardvox cli/main.cpp cli/audit.cpp cli/average.cpp cli/check_data.cpp
  cli/config.cpp cli/doctor.cpp cli/eval.cpp cli/eval_text.cpp cli/export.cpp cli/import.cpp
  cli/init.cpp cli/options.cpp cli/plan.cpp cli/prepare.cpp cli/train.cpp cli/transcribe.cpp)
# CLI11 is slow to compile, so a unity build does that once.
set_target_properties(shardvox PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(shardvox PRIVATE shardvox::workflows CLI11::CLI11)
target_compile_definitions(shardvox PRIVATE SHARDVOX_VERSION="${PROJECT_VERSION}")
shardvox_use_torch_header(shardvox)
if(PyArrow_FOUND)
  add_dependencies(shardvox shardvox-arrow)
endif()

if(SHARDVOX_TESTS)
  # The tests also build it against the installed package.
  add_executable(shardvox-example ${PROJECT_SOURCE_DIR}/examples/regression/main.cpp)
  target_link_libraries(shardvox-example PRIVATE shardvox::engine shardvox::lora)
  shardvox_use_torch_header(shardvox-example)

  find_package(benchmark REQUIRED)
  add_executable(shardvox-bench bench/kernels.cpp)
  target_link_libraries(shardvox-bench PRIVATE shardvox::engine benchmark::benchmark)
  shardvox_use_torch_header(shardvox-bench)
endif()
