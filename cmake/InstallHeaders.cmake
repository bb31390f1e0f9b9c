# Installs the offered headers of `source_dir`, and all that they include, into `include_dir`. It
# runs at install time, since a header's includes may change without CMake configuring again.
cmake_policy(VERSION 3.25)
cmake_path(ABSOLUTE_PATH include_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")

file(STRINGS "${source_dir}/cmake/installed_headers.txt" pending REGEX "^[^#]")
set(installed "")
while(pending)
  list(POP_FRONT pending header)
  if(header IN_LIST installed)
    continue()
  endif()
  list(APPEND installed ${header})
  cmake_path(GET header PARENT_PATH folder)
  file(INSTALL "${source_dir}/${header}" DESTINATION "${include_dir}/${folder}")

  file(STRINGS "${source_dir}/${header}" includes REGEX "^#include \"")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
  list(APPEND pending ${includes})
endwhile()
