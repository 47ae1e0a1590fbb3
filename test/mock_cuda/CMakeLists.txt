# The mock CUDA driver. Its header comes with the Python package nvidia-cuda-runtime-cu12.
find_path(CUDA_HEADER_DIR cuda.h HINTS ${nvidia_packages}/cuda_runtime/include
          PATHS /usr/local/cuda/include)
if(NOT CUDA_HEADER_DIR)
  message(STATUS "There is no cuda.h, so the mock CUDA driver is not built.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(MockCudaDriver SHARED ${sources})
target_include_directories(MockCudaDriver SYSTEM PRIVATE ${CUDA_HEADER_DIR} ${LLVM_INCLUDE_DIRS})
target_link_libraries(MockCudaDriver PRIVATE LLVM m ${CMAKE_DL_LIBS} Threads::Threads)
set_target_properties(MockCudaDriver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 NO_SONAME ON
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# It is preloaded into every test process, so it links nothing.
add_library(EmbedIr SHARED preload/EmbedIr.c)
target_include_directories(EmbedIr SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_definitions(EmbedIr PRIVATE LLVM_LIBRARY="$<TARGET_SONAME_FILE_NAME:LLVM>")
set_target_properties(EmbedIr PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# The symbol's version keeps it from lavapipe, which has another LLVM.
set(script ${CMAKE_CURRENT_BINARY_DIR}/EmbedIr.exports)
file(CONFIGURE OUTPUT ${script}
     CONTENT "LLVM_${LLVM_VERSION_MAJOR}.${LLVM_VERSION_MINOR} { global: LLVMRunPasses; };\n")
target_link_options(EmbedIr PRIVATE LINKER:--version-script=${script})

# With it, PyTorch traces CUDA's graphs without a GPU.
find_path(PYTORCH_DIR include/ATen/ATen.h HINTS ${nvidia_packages}/../torch NO_DEFAULT_PATH)
if(PYTORCH_DIR)
  add_library(PyTorchHooks MODULE pytorch/Hooks.cpp)
  target_include_directories(PyTorchHooks SYSTEM PRIVATE ${PYTORCH_DIR}/include)
  target_link_libraries(PyTorchHooks PRIVATE ${PYTORCH_DIR}/lib/libtorch_cpu.so
                                             ${PYTORCH_DIR}/lib/libc10.so)
  set_target_properties(PyTorchHooks PROPERTIES CXX_STANDARD 20 CXX_SCAN_FOR_MODULES OFF
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()
