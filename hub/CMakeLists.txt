# The hubs, downloads and their caches.
shardvox_library(hub
  SOURCES download.cpp hosted_model.cpp http.cpp hub.cpp modelscope.cpp other_runtimes.cpp
          repository.cpp tokenizer_files.cpp
  PUBLIC shardvox::formats
  PRIVATE CURL::libcurl)
