# What `cmake --install` and the wheel hold. The installed folder can be moved as a whole.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(libraries Tallow TallowRuntime)
set(tools tallow-opt tallow-compile tallow-run)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tallow)

set_target_properties(Tallow PROPERTIES EXPORT_NAME Compiler)
set_target_properties(TallowRuntime PROPERTIES EXPORT_NAME Runtime)
foreach(tool IN LISTS tools)
  string(REPLACE "tallow-" "" name ${tool})
  set_target_properties(${tool} PROPERTIES EXPORT_NAME ${name})
endforeach()
if(NOT SKBUILD) # A wheel has no links, so it would hold each library twice.
  set_target_properties(${libraries} PROPERTIES SOVERSION
                        ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(${tools} PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(${libraries} PROPERTIES INSTALL_RPATH $ORIGIN)
if(NOT TALLOW_TOOLCHAIN)
  set(plugin TallowPlugin)
  set_target_properties(TallowPlugin PROPERTIES EXPORT_NAME Plugin)
  set_property(TARGET Tallow TallowPlugin APPEND PROPERTY INSTALL_RPATH ${LLVM_LIBRARY_DIR})
  # The system's folders, which the CMake package and pkg-config name.
  set(mlir_folders ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
  set(dlpack_folder ${DLPACK_INCLUDE_DIR})
  set(dlpack_flag -I${DLPACK_INCLUDE_DIR})
endif()

install(TARGETS ${libraries} ${plugin} ${tools} EXPORT TallowTargets
        LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tallow TYPE INCLUDE)
if(SKBUILD) # That package stands alone, so it has a copy of its own.
  install(TARGETS TallowRuntime LIBRARY DESTINATION ${SKBUILD_PLATLIB_DIR}/tallow_runtime/lib)
endif()

install(EXPORT TallowTargets NAMESPACE Tallow:: DESTINATION ${package_folder})
configure_file(cmake/TallowConfig.cmake.in package/TallowConfig.cmake @ONLY)
write_basic_package_version_file(package/TallowConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name tallow tallow-runtime)
  configure_file(cmake/${name}.pc.in pkgconfig/${name}.pc @ONLY)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/pkgconfig TYPE LIB)
