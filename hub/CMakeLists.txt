# Other people's model files.
shardvox_library(hub
  SOURCES download.cpp ggml_files.cpp http.cpp hub.cpp pickle.cpp repository.cpp torch_file.cpp
          yaml.cpp
          tokenizer/bpe.cpp tokenizer/pipeline.cpp tokenizer/tokenizer.cpp
          tokenizer/tokenizer_files.cpp
  PUBLIC shardvox::io
  PRIVATE CURL::libcurl PkgConfig::yaml-cpp)
