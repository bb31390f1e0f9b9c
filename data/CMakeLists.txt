# Other people's corpora.
shardvox_library(data
  SOURCES arrow/arrow_file.cpp arrow/row_group_cache.cpp
          audio/audio_file.cpp audio/byte_range.cpp audio/commands.cpp audio/ffmpeg.cpp
          audio/joined_files.cpp audio/mp3.cpp audio/pauses.cpp
          augment/acoustics.cpp augment/augmentation.cpp augment/effects.cpp
          augment/impulse_response.cpp augment/rare_words.cpp
          batches/balance.cpp batches/sampler.cpp
          corpus/config.cpp corpus/corpus.cpp corpus/skip_list.cpp corpus/summary.cpp
          corpus/warnings.cpp
          identity/overlap.cpp identity/speech_record.cpp identity/speech_span.cpp
          identity/split.cpp
          index/index.cpp index/index_format.cpp index/indexer.cpp
          manifests/columns.cpp manifests/flat_record.cpp manifests/folders.cpp
          manifests/language_prefix.cpp manifests/manifest.cpp manifests/markup.cpp
          manifests/parse_report.cpp manifests/reader.cpp manifests/sources.cpp
          manifests/readers/chat.cpp manifests/readers/csv_parser.cpp
          manifests/readers/json_records.cpp manifests/readers/kaldi.cpp
          manifests/readers/kaldi_archive.cpp manifests/readers/lhotse.cpp
          manifests/readers/open_reader.cpp manifests/readers/row_groups.cpp
          manifests/readers/shard.cpp manifests/readers/table.cpp manifests/readers/text_folder.cpp
          manifests/readers/timed_lines.cpp
          scoring/error_rate.cpp scoring/evaluation.cpp scoring/hotwords.cpp scoring/levenshtein.cpp
          scoring/report.cpp scoring/scored.cpp scoring/statistics.cpp scoring/suspicion.cpp
          text/cleanup.cpp text/english_numbers.cpp text/languages.cpp text/whisper_normalisers.cpp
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
