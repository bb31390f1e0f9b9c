# Where the speech model meets the engine.
shardvox_library(app
  SOURCES app/corpus.cpp app/estimate.cpp app/inference.cpp app/open_model.cpp app/run_config.cpp
          app/speech_task.cpp
  PUBLIC shardvox::asr shardvox::engine)
shardvox_use_torch_header(shardvox_app)

add_executable(shardvox main.cpp average.cpp config.cpp eval.cpp plan.cpp train.cpp transcribe.cpp)
target_link_libraries(shardvox PRIVATE shardvox::app CLI11::CLI11)
target_compile_definitions(shardvox PRIVATE SHARDVOX_VERSION="${PROJECT_VERSION}")
shardvox_use_torch_header(shardvox)

if(SHARDVOX_TESTS)
  add_executable(shardvox-probe reference/probe.cpp)
  target_link_libraries(shardvox-probe PRIVATE shardvox::app)
  shardvox_use_torch_header(shardvox-probe)

  find_package(benchmark REQUIRED)
  add_executable(shardvox-bench bench/kernels.cpp)
  target_link_libraries(shardvox-bench PRIVATE shardvox::engine benchmark::benchmark)
  shardvox_use_torch_header(shardvox-bench)
endif()
