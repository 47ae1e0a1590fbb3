# The build that scripts/wheels makes. MLIR, LLVM, lld and the C++ library are linked into libTallow
# from the static archives in TALLOW_TOOLCHAIN, and what is installed names no path of this machine.

set(MLIR_INCLUDE_DIRS ${TALLOW_TOOLCHAIN}/include)

# g++ would add its own folder to every binary's search path, so Clang does the linking.
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
cmake_language(DEFER CALL set_target_properties Tallow PROPERTIES LINKER_LANGUAGE C)
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -ffile-prefix-map=${TALLOW_TOOLCHAIN}=.)
# An RPATH, unlike a RUNPATH, wins over LD_LIBRARY_PATH.
add_link_options(-fuse-ld=lld -static-libgcc -L${TALLOW_TOOLCHAIN}/lib
                 LINKER:--gc-sections,--icf=safe,--strip-all,--as-needed,--disable-new-dtags)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

# lld registers every code generator, which would bring them all in. These stand in for the unused.
file(STRINGS ${TALLOW_TOOLCHAIN}/include/llvm/Config/Targets.def unused REGEX "^LLVM_TARGET\\(")
list(TRANSFORM unused REPLACE ".*\\((.*)\\).*" "\\1")
list(REMOVE_ITEM unused X86 AArch64 NVPTX)
foreach(target IN LISTS unused)
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    string(APPEND stubs "void LLVMInitialize${target}${part}(void) {}\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT UnusedTargets.c CONTENT "${stubs}")

# lld takes from archives only what is used, whatever their order.
set(lib ${TALLOW_TOOLCHAIN}/lib)
file(GLOB mlir_libraries ${lib}/libMLIR*.a ${lib}/libLLVM*.a)
list(APPEND mlir_libraries ${lib}/liblldELF.a ${lib}/liblldCommon.a ${lib}/libz.a ${lib}/libzstd.a
     -l:libstdc++.a Threads::Threads ${CMAKE_DL_LIBS} rt)
set(bundled_sources lib/Shim/Linker.cpp ${PROJECT_BINARY_DIR}/UnusedTargets.c)

add_executable(tallow-ld tools/ld/main.c)
target_include_directories(tallow-ld PRIVATE lib)
target_link_libraries(tallow-ld PRIVATE Tallow)
set_target_properties(tallow-ld PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS tallow-ld DESTINATION libexec)
set(TALLOW_LINKER ../libexec/tallow-ld) # from libTallow's folder

# libgomp keeps its name, which is that of PyTorch's copy, so the loader takes whichever came first.
file(REAL_PATH ${lib}/libgomp.so.1 openmp)
foreach(folder lib ${SKBUILD_PLATLIB_DIR}/tallow_runtime/lib)
  install(FILES ${openmp} DESTINATION ${folder} RENAME libgomp.so.1)
endforeach()
install(DIRECTORY ${TALLOW_TOOLCHAIN}/include/dlpack DESTINATION include)
