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
