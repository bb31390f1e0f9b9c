# Other people's model files.
shardvox_library(formats
  SOURCES ggml_files.cpp yaml.cpp
          pytorch/deepspeed_checkpoint.cpp pytorch/pickle.cpp pytorch/pickle_writer.cpp
          pytorch/strided_view.cpp pytorch/torch_archive.cpp pytorch/torch_file.cpp
          tokenizer/bpe.cpp tokenizer/pipeline.cpp tokenizer/tekken.cpp tokenizer/tokenizer.cpp
  PUBLIC shardvox::base
  PRIVATE PkgConfig::yaml-cpp)
