cmake_minimum_required(VERSION 3.25)
project(regression LANGUAGES CXX)

find_package(shardvox REQUIRED)
add_executable(regression main.cpp)
target_link_libraries(regression PRIVATE shardvox::engine shardvox::lora)
