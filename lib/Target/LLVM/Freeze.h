// Hides from LLVM's loop strength reduction what it would only spoil, or spend its time on.
#ifndef TALLOW_TARGET_LLVM_FREEZE_H
#define TALLOW_TARGET_LLVM_FREEZE_H

#include <llvm-c/Types.h>

// Call it on optimised code, in which what is invariant has left the loops.
void freeze_invariants(LLVMModuleRef module);

#endif
