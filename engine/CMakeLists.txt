shardvox_library(base
  SOURCES base/byte_size.cpp base/error.cpp base/hash.cpp base/heartbeat.cpp
          base/json.cpp base/log.cpp base/process.cpp base/safetensors.cpp base/settings.cpp
          base/trace.cpp base/weights.cpp
          base/files/archive.cpp base/files/cache.cpp base/files/check_once.cpp
          base/files/digest.cpp base/files/file.cpp base/files/file_lock.cpp
          base/files/pooled_file.cpp base/files/rclone.cpp base/files/shared_reads.cpp
          base/files/zip_checksums.cpp
          base/outputs/folder.cpp base/outputs/gate.cpp base/outputs/receipts.cpp
          base/outputs/staging.cpp
          base/text/base64.cpp base/text/printable.cpp base/text/text_decoder.cpp
          base/text/text_stream.cpp base/text/unicode.cpp
  PUBLIC shardvox::kernels fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog tomlplusplus::tomlplusplus PkgConfig::libarchive PkgConfig::libcrypto
          PkgConfig::libpcre2-8 PkgConfig::libutf8proc PkgConfig::libxxhash PkgConfig::zlib)

# All that a model or an adapter may see.
shardvox_library(nn
  SOURCES device/cgroups.cpp device/device.cpp device/host_memory.cpp device/memory_limits.cpp
          device/pool.cpp device/thread_stream.cpp device/timeline.cpp
          nn/activation.cpp nn/attention.cpp nn/autograd.cpp nn/cached_attention.cpp nn/dropout.cpp
          nn/linear.cpp nn/model.cpp nn/norm.cpp nn/ops.cpp nn/product.cpp nn/rehearsal.cpp
          nn/rotary.cpp nn/transfer.cpp nn/vocabulary.cpp
  PUBLIC shardvox::base LibTorch::cpu)
target_precompile_headers(shardvox_nn PRIVATE nn/precompiled.h)

shardvox_library(engine
  SOURCES checkpoint/checkpoint.cpp checkpoint/mirror.cpp checkpoint/ranking.cpp
          checkpoint/set_aside.cpp checkpoint/store.cpp checkpoint/upgrade.cpp
          comm/cores.cpp comm/health.cpp comm/job.cpp comm/lone.cpp comm/measure_rates.cpp
          comm/mpi.cpp comm/placement.cpp comm/rates.cpp comm/runtime.cpp comm/signals.cpp
          comm/staged.cpp comm/watchdog.cpp
          optim/adam.cpp optim/config.cpp optim/loss_scaler.cpp optim/schedule.cpp
          plan/footprint.cpp plan/rehearse.cpp plan/step_time.cpp plan/step_walk.cpp
          train/config.cpp train/final_model.cpp
          train/identity.cpp train/meter.cpp train/preflight.cpp train/progress.cpp
          train/reporter.cpp train/results.cpp train/rules.cpp train/run.cpp train/run_folder.cpp
          train/saver.cpp train/tensorboard.cpp train/trainer.cpp train/votes.cpp
          zero/config.cpp zero/context.cpp zero/engine.cpp zero/gradient_store.cpp
          zero/inference.cpp zero/layout.cpp zero/levels.cpp zero/optimizer_store.cpp
          zero/parameter_store.cpp zero/partition.cpp zero/residency.cpp zero/schedule.cpp
          zero/snapshot.cpp zero/stash.cpp zero/state.cpp zero/tape.cpp
  PUBLIC shardvox::nn
  PRIVATE MPI::MPI_C)
target_compile_definitions(shardvox_engine PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
shardvox_use_torch_header(shardvox_engine)

if(SHARDVOX_WITH_CUDA)
  target_sources(shardvox_nn PRIVATE device/cuda.cpp)
  target_sources(shardvox_engine PRIVATE comm/nccl.cpp)
  target_link_libraries(shardvox_nn PRIVATE LibTorch::cuda ${CMAKE_DL_LIBS})
  target_link_libraries(shardvox_engine PRIVATE LibTorch::cuda)
else()
  target_sources(shardvox_nn PRIVATE device/no_cuda.cpp)
  target_sources(shardvox_engine PRIVATE comm/no_nccl.cpp)
endif()
