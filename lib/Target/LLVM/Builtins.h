// The functions that LLVM calls for what a CPU has no instruction for, and an old libm lacks.
#ifndef TALLOW_TARGET_LLVM_BUILTINS_H
#define TALLOW_TARGET_LLVM_BUILTINS_H

#include "Support/Builder.h"

#include <llvm-c/TargetMachine.h>

// Whether the object file calls any of them.
bool needs_builtins(Builder *b, LLVMContextRef context, const char *object);

// Writes an object file that defines them all. The module goes with `context`.
void write_builtins(Builder *b, LLVMContextRef context, LLVMTargetMachineRef machine,
                    const char *path);

#endif
