# What `cmake --install` does: the program, the library, its headers and `find_package(baton)`.
include(CMakePackageConfigHelpers)

# Libraries are looked for in the prefix, and then where they were at the build.
if(APPLE)
  set(own_libraries @loader_path/../lib)
else()
  set(own_libraries $ORIGIN/../lib)
endif()
set_target_properties(baton baton_shared PROPERTIES
  INSTALL_RPATH ${own_libraries} INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS baton RUNTIME DESTINATION bin COMPONENT program)
install(TARGETS baton_shared EXPORT baton LIBRARY DESTINATION lib)
install(DIRECTORY include/baton DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/baton COMPONENT program)
install(EXPORT baton NAMESPACE baton:: FILE batonConfig.cmake DESTINATION lib/cmake/baton)
write_basic_package_version_file(batonConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/batonConfigVersion.cmake DESTINATION lib/cmake/baton)
