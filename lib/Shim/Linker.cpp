// Runs lld's ELF linker.
#include "Shim/Linker.h"

#include <lld/Common/Driver.h>

LLD_HAS_DRIVER(elf)

int tallow_ld_main(int argc, char **argv) {
  const llvm::ArrayRef<const char *> arguments(argv, argc);
  const bool exits_early = true; // without freeing its memory
  return lld::elf::link(arguments, llvm::outs(), llvm::errs(), exits_early, false) ? 0 : 1;
}
