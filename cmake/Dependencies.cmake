# Everything is found; nothing is downloaded.

include(EngineDependencies)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
foreach(module libarchive libpcre2-8 sndfile soxr yaml-cpp)
  pkg_check_modules(${module} REQUIRED IMPORTED_TARGET ${module})
endforeach()
