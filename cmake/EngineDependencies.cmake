# What the engine links. The installed package includes this file too.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS C)
find_package(LibTorch 2.11 REQUIRED)
# A process holds one OpenMP runtime, so link the copy that LibTorch will load.
find_library(OpenMP_gomp_LIBRARY NAMES libgomp.so.1 gomp HINTS ${LibTorch_LIBRARY_DIR})
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)

find_package(PkgConfig REQUIRED)
foreach(module libarchive libcrypto libhwy libpcre2-8 libutf8proc libxxhash zlib)
  pkg_check_modules(${module} REQUIRED IMPORTED_TARGET ${module})
endforeach()
