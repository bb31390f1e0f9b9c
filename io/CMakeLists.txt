# What hub/ and data/ share.
shardvox_library(io
  SOURCES archive.cpp base64.cpp cache.cpp check_once.cpp digest.cpp text_stream.cpp unicode.cpp
          zip_checksums.cpp
  PUBLIC shardvox::base
  PRIVATE PkgConfig::libarchive PkgConfig::libcrypto PkgConfig::libpcre2-8 PkgConfig::libutf8proc
          PkgConfig::zlib)
