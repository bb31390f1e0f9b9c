# Other people's model files.
shardvox_library(hub
  SOURCES deepspeed_checkpoint.cpp download.cpp ggml_files.cpp hosted_model.cpp http.cpp hub.cpp
          modelscope.cpp pickle.cpp pickle_writer.cpp repository.cpp torch_archive.cpp
          torch_file.cpp yaml.cpp
          tokenizer/bpe.cpp tokenizer/pipeline.cpp tokenizer/tekken.cpp tokenizer/tokenizer.cpp
          tokenizer/tokenizer_files.cpp
  PUBLIC shardvox::base
  PRIVATE CURL::libcurl PkgConfig::yaml-cpp)
