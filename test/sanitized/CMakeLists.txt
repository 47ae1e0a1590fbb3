# The target `sanitized`: tallow-opt, the plugin, the C tests and the fuzzers, under ASan and UBSan,
# in build/sanitized. One set of objects, with libFuzzer's coverage counters, serves them all.
set(folder ${PROJECT_BINARY_DIR}/sanitized)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${folder}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${folder}/lib)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr,function)
add_compile_options(${sanitizers} -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth
                    -fno-sanitize-recover=all -O0 -gline-tables-only)
add_link_options(${sanitizers})

# Gives `target` the sources and the settings of `original`, less the sources that match `skipped`.
function(rebuild target original skipped)
  get_target_property(sources ${original} SOURCES)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/ REGEX "^[^/$]")
  list(FILTER sources EXCLUDE REGEX ${skipped})
  target_sources(${target} PRIVATE ${sources})
  target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# C++ that only forwards to MLIR is slow to compile, so its ordinary objects serve here too.
set(forwarding "/Shim/(Exhaustion|Passes|Registration|Resources|Plugin)\\.cpp")
add_library(SanitizedCompiler OBJECT)
rebuild(SanitizedCompiler TallowObjects ${forwarding})
target_link_libraries(SanitizedCompiler PUBLIC TallowObjects INTERFACE
                      $<FILTER:$<TARGET_OBJECTS:TallowObjects>,INCLUDE,${forwarding}>)
add_library(SanitizedRuntime OBJECT)
rebuild(SanitizedRuntime TallowRuntimeObjects "^$")
target_link_libraries(SanitizedRuntime PUBLIC TallowRuntimeObjects m)
# The two halves have private names in common, so a program with both takes this.
add_library(SanitizedRuntimeLibrary SHARED)
set_target_properties(SanitizedRuntimeLibrary PROPERTIES OUTPUT_NAME TallowRuntime)
target_link_libraries(SanitizedRuntimeLibrary PRIVATE SanitizedRuntime)

# MLIR is not instrumented, so it would not lift the poison that its inline allocators lay down in
# the shim. Running out of memory is an error that Tallow reports. No tool exits with 99 otherwise.
set(asan_options allow_user_poisoning=0:allocator_may_return_null=1:exitcode=99)
add_library(SanitizerOptions OBJECT options.c)
target_compile_definitions(SanitizerOptions PRIVATE ASAN_OPTIONS="${asan_options}")

add_custom_target(sanitized)
function(add_sanitized name)
  cmake_parse_arguments(PARSE_ARGV 1 with "" "" "SOURCES;LIBRARIES")
  add_executable(sanitized-${name} ${with_SOURCES})
  set_target_properties(sanitized-${name} PROPERTIES OUTPUT_NAME ${name})
  if(NOT name MATCHES "^fuzz-") # clang-tidy would read the others twice
    set_target_properties(sanitized-${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  target_link_libraries(sanitized-${name} PRIVATE ${with_LIBRARIES} SanitizerOptions)
  add_dependencies(sanitized sanitized-${name})
endfunction()

set(tools ${PROJECT_SOURCE_DIR}/tools)
add_sanitized(tallow-opt SOURCES ${tools}/opt/main.c LIBRARIES SanitizedCompiler)
foreach(source ${c_tests})
  cmake_path(GET source STEM name)
  add_sanitized(test-${name} SOURCES ${source} LIBRARIES SanitizedCompiler SanitizedRuntimeLibrary)
endforeach()

# Stock mlir-opt is not instrumented, so the sanitizers' runtime is loaded into it ahead of the plugin.
add_library(SanitizedPlugin MODULE $<TARGET_OBJECTS:TallowPlugin>)
set_target_properties(SanitizedPlugin PROPERTIES OUTPUT_NAME TallowPlugin)
target_link_libraries(SanitizedPlugin PRIVATE SanitizedCompiler)
add_dependencies(sanitized SanitizedPlugin)
file(GENERATE OUTPUT ${folder}/bin/mlir-opt CONTENT "#!/bin/sh
runtime=$(${CMAKE_C_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so)
ASAN_OPTIONS=${asan_options} LD_PRELOAD=$runtime exec ${LLVM_TOOLS_BINARY_DIR}/mlir-opt \"$@\"
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
set(lit_folder ${folder})
configure_file(../lit.site.cfg.py.in ${folder}/test/lit.site.cfg.py @ONLY)

set(fuzz ${PROJECT_SOURCE_DIR}/test/fuzz)
add_library(FuzzSupport OBJECT ${fuzz}/Fuzz.c)
target_link_options(FuzzSupport INTERFACE -fsanitize=fuzzer)
add_sanitized(fuzz-npy SOURCES ${fuzz}/npy.c ${tools}/run/Npy.c
              LIBRARIES FuzzSupport SanitizedRuntime)
target_include_directories(sanitized-fuzz-npy PRIVATE ${tools}/run)
add_sanitized(fuzz-safetensors SOURCES ${fuzz}/safetensors.c LIBRARIES FuzzSupport SanitizedRuntime)
add_sanitized(fuzz-manifest SOURCES ${fuzz}/manifest.c LIBRARIES FuzzSupport SanitizedRuntime)
target_compile_definitions(sanitized-fuzz-manifest PRIVATE
                           FROZEN_MODULES="${PROJECT_SOURCE_DIR}/test/e2e/Inputs")
add_sanitized(fuzz-syntax SOURCES ${fuzz}/syntax.c ${fuzz}/Modules.c
              LIBRARIES FuzzSupport SanitizedCompiler)
add_sanitized(fuzz-pipelines SOURCES ${fuzz}/pipelines.c ${fuzz}/Modules.c
              LIBRARIES FuzzSupport SanitizedCompiler)
