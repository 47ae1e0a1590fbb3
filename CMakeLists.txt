cmake_minimum_required(VERSION 3.20)
include(cmake/Requirements.cmake)
prefer_clang()
project(Tallow VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
string(REPLACE "-O3" "-O1" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE NDEBUG)
include_directories(include)

# Hidden visibility is not enough: LLVM and the C++ library mark their own templates as visible.
function(export_only target)
  set(script ${PROJECT_BINARY_DIR}/${target}.exports)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${ARGN}; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:--no-undefined)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

# Either one sets `mlir_libraries` and TALLOW_LINKER.
set(TALLOW_TOOLCHAIN "" CACHE PATH "The static libraries for a self-contained build")
if(TALLOW_TOOLCHAIN)
  include(cmake/SelfContained.cmake)
else()
  find_mlir()
endif()

# The runtime.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.c)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
require(DLPACK_INCLUDE_DIR "dlpack/dlpack.h" libdlpack-dev)
find_library(JANSSON_LIBRARY jansson)
require(JANSSON_LIBRARY "Jansson" libjansson-dev)
find_library(XXHASH_LIBRARY xxhash)
require(XXHASH_LIBRARY "xxHash" libxxhash-dev)
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h) # the loader itself is opened at run time
require(VULKAN_INCLUDE_DIR "Vulkan's headers" libvulkan-dev)
include_directories(SYSTEM ${DLPACK_INCLUDE_DIR} ${VULKAN_INCLUDE_DIR})
add_library(TallowRuntimeObjects OBJECT ${runtime_sources})
target_include_directories(TallowRuntimeObjects PUBLIC runtime)
# GNU OpenMP is what PyTorch's wheels carry, so a process with both has one pool of threads.
target_link_libraries(TallowRuntimeObjects PUBLIC ${CMAKE_DL_LIBS} ${JANSSON_LIBRARY}
                      ${XXHASH_LIBRARY} Threads::Threads m -l:libgomp.so.1)
add_library(TallowRuntime SHARED)
target_link_libraries(TallowRuntime PRIVATE TallowRuntimeObjects)
export_only(TallowRuntime "tallow_*")

# scripts/setup installs NVIDIA's libdevice, ptxas and cuda.h here. None is needed to build.
file(GLOB nvidia_packages ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/nvidia)

# The compiler.
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS lib/*.c lib/*.cpp)
list(FILTER compiler_sources EXCLUDE REGEX "/(Linker|Plugin).cpp$|/lib/Tuning/[^/]*$")
add_library(TallowObjects OBJECT ${compiler_sources})
target_include_directories(TallowObjects PUBLIC lib)
target_include_directories(TallowObjects SYSTEM PUBLIC ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_compile_definitions(TallowObjects PRIVATE TALLOW_LINKER="${TALLOW_LINKER}")
find_file(TALLOW_LIBDEVICE libdevice.10.bc PATHS ${nvidia_packages}/cuda_nvcc/nvvm/libdevice
          NO_DEFAULT_PATH)
if(TALLOW_LIBDEVICE AND NOT SKBUILD) # The Python package looks for it in its own environment.
  set(libdevice ${TALLOW_LIBDEVICE})
endif()
target_compile_definitions(TallowObjects PRIVATE TALLOW_LIBDEVICE="${libdevice}")
target_link_libraries(TallowObjects PUBLIC ${mlir_libraries} m)

# The plugin must share stock mlir-opt's MLIR, so a self-contained build has none.
if(NOT TALLOW_TOOLCHAIN)
  add_library(TallowPlugin MODULE lib/Shim/Plugin.cpp)
  target_compile_definitions(TallowPlugin PRIVATE TALLOW_VERSION="${PROJECT_VERSION}")
  target_link_libraries(TallowPlugin PRIVATE TallowObjects)
  export_only(TallowPlugin mlirGetDialectPluginInfo mlirGetPassPluginInfo)
endif()

# The library behind include/tallow/compiler.h, which Python loads. Its tuner runs what it compiles.
file(GLOB tuning_sources CONFIGURE_DEPENDS lib/Tuning/*.c)
add_library(Tallow SHARED ${tuning_sources} ${bundled_sources})
target_link_libraries(Tallow PRIVATE TallowObjects TallowRuntime)
export_only(Tallow "tallow_*")

# The tools, and the examples of the runtime's C API.
add_executable(tallow-opt tools/opt/main.c)
target_include_directories(tallow-opt SYSTEM PRIVATE ${MLIR_INCLUDE_DIRS})
target_link_libraries(tallow-opt PRIVATE Tallow)
add_executable(tallow-compile tools/compile/main.c)
target_link_libraries(tallow-compile PRIVATE Tallow TallowRuntime)
file(GLOB run_sources CONFIGURE_DEPENDS tools/run/*.c)
add_executable(tallow-run ${run_sources})
target_link_libraries(tallow-run PRIVATE TallowRuntimeObjects m)
add_executable(tallow-example examples/call_module.c)
target_link_libraries(tallow-example PRIVATE TallowRuntime Threads::Threads)
add_executable(tallow-generate-example examples/generate.c)
target_link_libraries(tallow-generate-example PRIVATE TallowRuntime)

include(cmake/Install.cmake)
if(NOT SKBUILD)
  add_subdirectory(test)
endif()
