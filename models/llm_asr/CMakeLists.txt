# Files, text and downloads: no LibTorch.
shardvox_library(asr_data
  SOURCES audio/audio_file.cpp
          data/balance.cpp data/config.cpp data/manifest.cpp data/sampler.cpp
          hub/http.cpp hub/hub.cpp hub/repository.cpp
          text/bpe.cpp text/error_rate.cpp text/pipeline.cpp text/tokenizer.cpp text/unicode.cpp
  PUBLIC shardvox::base
  PRIVATE CURL::libcurl PkgConfig::sndfile PkgConfig::soxr PkgConfig::libpcre2-8
          PkgConfig::libutf8proc)

shardvox_library(asr
  SOURCES audio/log_mel.cpp decoder/decoder.cpp decoder/decoder_config.cpp decoder/kv_cache.cpp
          decoding/greedy.cpp encoders/whisper.cpp projectors/stack.cpp
          saved_model.cpp speech_llm.cpp starting_point.cpp
  PUBLIC shardvox::asr_data shardvox::lora)
shardvox_use_torch_header(shardvox_asr)
