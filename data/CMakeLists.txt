# Other people's corpora.
shardvox_library(data
  SOURCES arrow/arrow_file.cpp arrow/row_group_cache.cpp
          audio/audio_file.cpp audio/augment.cpp audio/byte_range.cpp audio/commands.cpp
          audio/converters.cpp audio/effects.cpp audio/impulse_response.cpp audio/mp3.cpp
          audio/pauses.cpp
          batches/balance.cpp batches/sampler.cpp
          identity/overlap.cpp identity/speech_record.cpp identity/speech_span.cpp
          identity/split.cpp
          index/index.cpp index/index_format.cpp index/indexer.cpp
          manifests/chat.cpp manifests/columns.cpp manifests/csv_parser.cpp
          manifests/flat_record.cpp manifests/folders.cpp manifests/json_records.cpp
          manifests/kaldi.cpp manifests/kaldi_archive.cpp manifests/lhotse.cpp
          manifests/manifest.cpp manifests/reader.cpp manifests/reading.cpp
          manifests/row_groups.cpp manifests/shard.cpp manifests/sources.cpp manifests/table.cpp
          manifests/text_folder.cpp
          scoring/evaluation.cpp scoring/hotwords.cpp scoring/report.cpp scoring/scored.cpp
          scoring/statistics.cpp scoring/suspicion.cpp
          text/cleanup.cpp text/english_numbers.cpp text/error_rate.cpp text/levenshtein.cpp
          text/rare_words.cpp text/whisper_normalisers.cpp
          acoustics.cpp config.cpp corpus.cpp skip_list.cpp summary.cpp warnings.cpp
  PUBLIC shardvox::base
  PRIVATE csv::csv PkgConfig::kissfft-float PkgConfig::libmpg123 PkgConfig::sndfile PkgConfig::soxr
          ${CMAKE_DL_LIBS})
shardvox_embed(shardvox_data scoring/report.html report_html.inc)

if(PyArrow_FOUND)
  add_library(shardvox-arrow MODULE arrow/plugin.cpp)
  target_include_directories(shardvox-arrow PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(shardvox-arrow PRIVATE PyArrow::parquet nlohmann_json::nlohmann_json)
  set_target_properties(shardvox-arrow PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH_USE_LINK_PATH ON)
endif()
