# Finds what the build needs, and names the Debian package of whatever is missing.

function(require variable what package)
  if(NOT ${variable})
    message(FATAL_ERROR "Tallow needs ${what}. Install the package ${package}, or set ${variable}.")
  endif()
endfunction()

# Must come before project(). Under pip, CC and CXX are those that built Python, and nobody's choice.
function(prefer_clang)
  find_program(TALLOW_CLANG NAMES clang-22 clang)
  find_program(TALLOW_CLANGXX NAMES clang++-22 clang++)
  if(NOT CMAKE_CXX_COMPILER AND (SKBUILD OR NOT DEFINED ENV{CXX}))
    require(TALLOW_CLANGXX "clang++" clang-22)
    set(CMAKE_CXX_COMPILER ${TALLOW_CLANGXX} PARENT_SCOPE)
  endif()
  if(TALLOW_CLANG AND NOT CMAKE_C_COMPILER AND (SKBUILD OR NOT DEFINED ENV{CC}))
    set(CMAKE_C_COMPILER ${TALLOW_CLANG} PARENT_SCOPE)
  endif()
endfunction()

macro(find_mlir)
  if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    # MLIR derives the IDs of traits from the compiler's spelling of their names.
    message(FATAL_ERROR "The shim must be built with clang++, as MLIR was. Install the package "
                        "clang-22, or set CMAKE_CXX_COMPILER.")
  endif()
  find_path(MLIR_DIR MLIRConfig.cmake HINTS /usr/lib/llvm-22 PATH_SUFFIXES lib/cmake/mlir)
  require(MLIR_DIR "MLIR 22" libmlir-22-dev)
  # MLIR's own package needs these two, and would name only a file that it misses.
  find_path(LLVM_DIR LLVMConfig.cmake HINTS ${MLIR_DIR}/../llvm NO_DEFAULT_PATH)
  require(LLVM_DIR "LLVM's development files" llvm-22-dev)
  find_program(TALLOW_MLIR_TBLGEN mlir-tblgen HINTS ${MLIR_DIR}/../../../bin)
  require(TALLOW_MLIR_TBLGEN "MLIR's tools" mlir-22-tools)
  find_package(MLIR REQUIRED CONFIG)
  if(NOT LLVM_VERSION_MAJOR EQUAL 22)
    message(FATAL_ERROR "Tallow needs MLIR 22, but MLIR_DIR holds ${LLVM_PACKAGE_VERSION}. "
                        "Install the package libmlir-22-dev, or set MLIR_DIR.")
  endif()
  find_program(TALLOW_LINKER ld.lld PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH)
  require(TALLOW_LINKER "ld.lld" lld-22)
  # MLIR's imported C API targets would pull in every static archive, so their files are linked
  # directly, against the shared MLIR and LLVM.
  foreach(part Affine Arith Bufferization Complex ControlFlow Func GPU Linalg LLVM Math NVVM MemRef
               MLProgram SCF SPIRV SparseTensor Tensor UB Vector Target RegisterEverything Transforms
               IR)
    list(APPEND mlir_libraries $<TARGET_FILE:MLIRCAPI${part}>)
  endforeach()
  list(APPEND mlir_libraries MLIR LLVM)
endmacro()
