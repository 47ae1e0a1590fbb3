# A Vulkan layer that reports each submission. VK_LAYER_PATH names this folder of the build.
add_library(CountingLayer MODULE Layer.c)
set_target_properties(CountingLayer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
configure_file(layer.json layer.json COPYONLY)
