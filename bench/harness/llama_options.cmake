# Leaves out the parts of llama.cpp that its Python bindings build by default, but do not need here.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)
