# The header, the library, a CMake package and a pkg-config file. They still work if the prefix is moved.
include(CMakePackageConfigHelpers)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/bittrue)
install(FILES include/bittrue.h TYPE INCLUDE)
install(TARGETS bittrue EXPORT bittrue)
install(EXPORT bittrue NAMESPACE bittrue:: FILE bittrue-config.cmake DESTINATION ${package})
write_basic_package_version_file(bittrue-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/bittrue-config-version.cmake DESTINATION ${package})

file(RELATIVE_PATH to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(NOT BUILD_SHARED_LIBS)
  set(static_needs "-lm ${CMAKE_THREAD_LIBS_INIT}")
endif()
configure_file(cmake/bittrue.pc.in bittrue.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/bittrue.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
