# The program, the engine as a CMake package, the recipes and the manual; and an archive of them.

include(CMakePackageConfigHelpers)

set_target_properties(shardvox PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
# The wheel holds this component alone.
install(TARGETS shardvox COMPONENT program)
if(PyArrow_FOUND)
  install(TARGETS shardvox-arrow DESTINATION lib COMPONENT program)
endif()
install(TARGETS shardvox_kernels shardvox_base shardvox_nn shardvox_engine shardvox_lora
  EXPORT shardvoxTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardvox)
install(CODE "set(source_dir [[${PROJECT_SOURCE_DIR}]])")
install(CODE "set(include_dir [[${CMAKE_INSTALL_INCLUDEDIR}/shardvox]])")
install(SCRIPT cmake/InstallHeaders.cmake)
install(DIRECTORY configs docs examples DESTINATION ${CMAKE_INSTALL_DATADIR}/shardvox)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/shardvox)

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
