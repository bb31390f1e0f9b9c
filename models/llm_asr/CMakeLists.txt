# Files, text and downloads: no LibTorch.
shardvox_library(asr_data
  SOURCES audio/audio_file.cpp audio/augment.cpp audio/byte_range.cpp audio/converters.cpp
          data/balance.cpp data/config.cpp data/corpus.cpp data/index.cpp data/index_format.cpp
          data/indexer.cpp data/sampler.cpp data/skip_list.cpp
          decoding/pauses.cpp families/naming.cpp
          files/archive.cpp files/cache.cpp files/pickle.cpp files/text_stream.cpp
          files/torch_file.cpp files/yaml.cpp
          hub/http.cpp hub/hub.cpp hub/repository.cpp hub/tokenizer_files.cpp
          manifests/json_records.cpp manifests/kaldi.cpp manifests/manifest.cpp
          manifests/reader.cpp manifests/shard.cpp manifests/table.cpp
          text/bpe.cpp text/cleanup.cpp text/error_rate.cpp text/pipeline.cpp text/prompt.cpp
          text/tokenizer.cpp text/unicode.cpp
  PUBLIC shardvox::base
  PRIVATE CURL::libcurl PkgConfig::libarchive PkgConfig::sndfile PkgConfig::soxr
          PkgConfig::libpcre2-8 PkgConfig::libutf8proc PkgConfig::yaml-cpp)

shardvox_library(asr
  SOURCES audio/fbank.cpp audio/log_mel.cpp
          decoder/decoder.cpp decoder/decoder_config.cpp decoder/kv_cache.cpp decoding/search.cpp
          encoders/layers.cpp encoders/qwen3_audio.cpp encoders/sanm.cpp encoders/whisper.cpp
          families/composed.cpp families/family.cpp families/fun_asr_nano.cpp families/qwen3_asr.cpp
          export/export.cpp projectors/stack.cpp
          collate.cpp init_files.cpp saved_model.cpp speech_llm.cpp starting_point.cpp
  PUBLIC shardvox::asr_data shardvox::lora)
shardvox_use_torch_header(shardvox_asr)

# The program carries the loader that it writes into an export.
file(READ export/load.py loader)
file(CONFIGURE OUTPUT load_py.inc CONTENT "R\"python(@loader@)python\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS export/load.py)
target_include_directories(shardvox_asr PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
