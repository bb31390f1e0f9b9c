shardvox_library(lora SOURCES adapter.cpp config.cpp initialise.cpp low_rank.cpp merge.cpp peft.cpp
  PUBLIC shardvox::nn)
shardvox_use_torch_header(shardvox_lora)
