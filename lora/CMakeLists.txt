shardvox_library(lora SOURCES adapter.cpp config.cpp peft.cpp PUBLIC shardvox::nn)
shardvox_use_torch_header(shardvox_lora)
