# Other people's corpora.
shardvox_library(data
  SOURCES audio/audio_file.cpp audio/augment.cpp audio/byte_range.cpp audio/converters.cpp
          audio/effects.cpp audio/mp3.cpp audio/pauses.cpp
          batches/balance.cpp batches/sampler.cpp
          index/index.cpp index/index_format.cpp index/indexer.cpp
          manifests/audio_list.cpp manifests/csv_parser.cpp manifests/json_records.cpp
          manifests/kaldi.cpp manifests/manifest.cpp manifests/reader.cpp manifests/shard.cpp
          manifests/table.cpp
          scoring/evaluation.cpp scoring/hotwords.cpp scoring/report.cpp scoring/scored.cpp
          scoring/statistics.cpp scoring/suspicion.cpp
          text/cleanup.cpp text/english_numbers.cpp text/error_rate.cpp text/rare_words.cpp
          text/whisper_normalisers.cpp
          acoustics.cpp config.cpp corpus.cpp skip_list.cpp summary.cpp warnings.cpp
  PUBLIC shardvox::io
  PRIVATE csv::csv PkgConfig::kissfft-float PkgConfig::libmpg123 PkgConfig::sndfile PkgConfig::soxr)
shardvox_embed(shardvox_data scoring/report.html report_html.inc)
