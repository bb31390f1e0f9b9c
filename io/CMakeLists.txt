# What hub/ and data/ share.
shardvox_library(io
  SOURCES archive.cpp cache.cpp text_stream.cpp unicode.cpp
  PUBLIC shardvox::base
  PRIVATE PkgConfig::libarchive PkgConfig::libpcre2-8 PkgConfig::libutf8proc)
