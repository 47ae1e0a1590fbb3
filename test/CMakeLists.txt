# Configures lit, and builds the tests that are written in C.
set(lit_folder ${PROJECT_BINARY_DIR})
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_link_options(-B${LLVM_TOOLS_BINARY_DIR} -fuse-ld=lld) # GNU ld is slow to read MLIR's symbols
file(GLOB c_tests CONFIGURE_DEPENDS CAPI/*.c)
foreach(source ${c_tests})
  cmake_path(GET source STEM name)
  add_executable(test-${name} ${source})
  target_include_directories(test-${name} SYSTEM PRIVATE ${MLIR_INCLUDE_DIRS})
  target_link_libraries(test-${name} PRIVATE Tallow TallowRuntime $<TARGET_FILE:MLIRCAPIIR> MLIR LLVM
                        stdc++ Threads::Threads)
endforeach()

# These are built against the installed package. Here they only give clang-tidy its flags.
add_library(OutsideExamples OBJECT EXCLUDE_FROM_ALL ../examples/embed/embed.c ../examples/opt/opt.c)
target_include_directories(OutsideExamples SYSTEM PRIVATE ${MLIR_INCLUDE_DIRS})

add_subdirectory(counting_layer)
add_subdirectory(mock_cuda)
add_subdirectory(sanitized EXCLUDE_FROM_ALL)

# test_cross_compiling.py builds this for AArch64. The target gives clang-tidy its flags.
add_library(CallRoutine OBJECT EXCLUDE_FROM_ALL e2e/Inputs/call_routine.c)
target_link_libraries(CallRoutine PRIVATE TallowRuntimeObjects)

# Only scripts/wheels builds these, so clang-tidy needs their flags too.
add_library(BundledLinker OBJECT EXCLUDE_FROM_ALL ../lib/Shim/Linker.cpp ../tools/ld/main.c)
target_link_libraries(BundledLinker PRIVATE TallowObjects)
