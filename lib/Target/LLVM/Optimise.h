// Runs LLVM's passes, for any machine that LLVM compiles for.
#ifndef TALLOW_TARGET_LLVM_OPTIMISE_H
#define TALLOW_TARGET_LLVM_OPTIMISE_H

#include "Support/Builder.h"

#include <llvm-c/TargetMachine.h>

// Gives the module the machine's triple and data layout, and runs a textual pipeline on it.
void optimise(Builder *b, LLVMModuleRef module, LLVMTargetMachineRef machine, const char *passes);

#endif
