shardvox_library(lora
  SOURCES adapter.cpp average.cpp config.cpp initialise.cpp low_rank.cpp merge.cpp peft.cpp
          peft_config.cpp
  PUBLIC shardvox::nn)
shardvox_use_torch_header(shardvox_lora)
