# Puts the program of an existing build, SHARDVOX_BUILD, in the wheel, so that `./run wheel`
# compiles nothing twice.
cmake_minimum_required(VERSION 3.25)
project(shardvox_prebuilt NONE)
install(SCRIPT ${SHARDVOX_BUILD}/cmake_install.cmake ALL_COMPONENTS)
