# What `cmake --install` lays down. No installed file names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The library works only with the MPI that it was built against, which is often off the loader's path.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set_target_properties(meshten meshten_tool PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(TARGETS meshten EXPORT meshten INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS meshten_tool)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/meshten TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/meshten)
set(version_file ${PROJECT_BINARY_DIR}/generated/meshten-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)
install(EXPORT meshten NAMESPACE meshten:: FILE meshten-targets.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_LIST_DIR}/meshten-config.cmake ${version_file} DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/meshten.pc.in generated/meshten.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/generated/meshten.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
