# Language settings, and the function that declares one layer of the project.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Where a program finds the module that reads Parquet.
set(CMAKE_BUILD_RPATH $ORIGIN/../lib)
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
# The hot loops are explicit SIMD, so -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Most of a file's time goes to its headers, so the presets compile several files as one.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 11)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE_PROGRAM})
endif()

set(SHARDVOX_WITH_CUDA OFF)
if(SHARDVOX_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(SHARDVOX_WITH_CUDA ON)
  endif()
elseif(SHARDVOX_CUDA)
  set(SHARDVOX_WITH_CUDA ON)
endif()
if(SHARDVOX_WITH_CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None) # LibTorch's copy of the runtime is linked instead
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(pick_architectures ON)
  endif()
  enable_language(CUDA)
  string(REGEX MATCH "^[0-9]+" SHARDVOX_CUDA_MAJOR ${CMAKE_CUDA_COMPILER_VERSION})
  # CMake learnt these flags in 3.25.2, and Debian 12 has 3.25.1.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  if(pick_architectures)
    set(architectures 75-real 80-real 90)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
      list(APPEND architectures 100-real 120-real)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPU architectures" FORCE)
  endif()
endif()
message(STATUS "CUDA path: ${SHARDVOX_WITH_CUDA}")

# Designated initialisers leave optional fields out on purpose.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")
if(SHARDVOX_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>
                      $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()

# shardvox_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) declares shardvox::NAME.
function(shardvox_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(shardvox_${name} STATIC ${arg_SOURCES})
  add_library(shardvox::${name} ALIAS shardvox_${name})
  set_target_properties(shardvox_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(shardvox_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_features(shardvox_${name} PUBLIC cxx_std_20)
  target_link_libraries(shardvox_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Lets a target's sources include a text file as a string literal, under the name `include`.
function(shardvox_embed target file include)
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${include} CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# Every target that includes LibTorch shares one precompiled header.
function(shardvox_use_torch_header target)
  target_precompile_headers(${target} REUSE_FROM shardvox_nn)
endfunction()
