# The program, the engine as a CMake package, the recipes and the manual; and an archive of them.

include(CMakePackageConfigHelpers)

set_target_properties(shardvox PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS shardvox)
install(TARGETS shardvox_kernels shardvox_base shardvox_nn shardvox_engine shardvox_lora
  EXPORT shardvoxTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardvox)
install(DIRECTORY engine kernels lora DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardvox
  FILES_MATCHING PATTERN *.h
  # No other header includes these, and installing one would freeze it.
  PATTERN low_rank.h EXCLUDE PATTERN memory_limits.h EXCLUDE PATTERN saver.h EXCLUDE)
install(DIRECTORY configs docs examples DESTINATION ${CMAKE_INSTALL_DATADIR}/shardvox)
install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/shardvox)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/shardvox)
cmake_path(GET LibTorch_LIBRARY_DIR PARENT_PATH torch_root)
configure_file(cmake/shardvoxConfig.cmake.in package/shardvoxConfig.cmake @ONLY)
write_basic_package_version_file(package/shardvoxConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT shardvoxTargets NAMESPACE shardvox:: DESTINATION ${package})
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package})
install(FILES cmake/EngineDependencies.cmake cmake/FindLibTorch.cmake DESTINATION ${package})

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
include(CPack)
