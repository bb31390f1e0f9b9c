# Where the speech model meets the engine.
shardvox_library(app
  SOURCES app/adapter_start.cpp app/data_sets.cpp app/deepspeed.cpp app/estimate.cpp
          app/open_model.cpp app/recogniser.cpp app/run_config.cpp app/scores.cpp
          app/speech_task.cpp app/transcription.cpp
  PUBLIC shardvox::asr shardvox::engine)
shardvox_use_torch_header(shardvox_app)

add_executable(shardvox main.cpp average.cpp check_data.cpp config.cpp doctor.cpp eval.cpp
  export.cpp plan.cpp prepare.cpp train.cpp transcribe.cpp)
target_link_libraries(shardvox PRIVATE shardvox::app CLI11::CLI11)
target_compile_definitions(shardvox PRIVATE SHARDVOX_VERSION="${PROJECT_VERSION}")
shardvox_use_torch_header(shardvox)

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
