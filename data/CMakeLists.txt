# Other people's corpora.
shardvox_library(data
  SOURCES audio/audio_file.cpp audio/augment.cpp audio/byte_range.cpp audio/converters.cpp
          audio/mp3.cpp audio/pauses.cpp
          batches/balance.cpp batches/sampler.cpp
          index/index.cpp index/index_format.cpp index/indexer.cpp
          manifests/csv_parser.cpp manifests/json_records.cpp manifests/kaldi.cpp
          manifests/manifest.cpp manifests/reader.cpp manifests/shard.cpp manifests/table.cpp
          text/cleanup.cpp text/error_rate.cpp
          config.cpp corpus.cpp skip_list.cpp summary.cpp
  PUBLIC shardvox::io
  PRIVATE csv::csv PkgConfig::libmpg123 PkgConfig::sndfile PkgConfig::soxr PkgConfig::libutf8proc)
