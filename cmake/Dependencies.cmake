# Everything is found; nothing is downloaded.

include(EngineDependencies)
find_package(CLI11 REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(PyArrow 27)
foreach(module kissfft-float libmpg123 sndfile soxr yaml-cpp)
  pkg_check_modules(${module} REQUIRED IMPORTED_TARGET ${module})
endforeach()

# libcsv comes with no package file.
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
add_library(csv::csv UNKNOWN IMPORTED)
set_target_properties(csv::csv PROPERTIES
  IMPORTED_LOCATION ${CSV_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${CSV_INCLUDE_DIR})
