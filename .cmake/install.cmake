# The headers, the sources of chaku::compiled, and the CMake package. The programs' rules are in examples/.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_DATADIR}/cmake/chaku)

install(DIRECTORY include/chaku TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/chaku)
install(TARGETS chaku EXPORT chaku-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT chaku-targets NAMESPACE chaku:: DESTINATION ${package_folder})
write_basic_package_version_file(chaku-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES .cmake/chaku-config.cmake .cmake/chaku-text.cmake .cmake/chaku-compiled.cmake
              ${PROJECT_BINARY_DIR}/chaku-config-version.cmake DESTINATION ${package_folder})
install(DIRECTORY src DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  include(CPack)
endif()
