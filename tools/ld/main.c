// tallow-ld: the linker of a self-contained build. It shares the compiler's copy of LLVM, and is a
// process of its own because lld has global state and exits on an error.
#include "Shim/Linker.h"

int main(int argc, char **argv) { return tallow_ld_main(argc, argv); }
