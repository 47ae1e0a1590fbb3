// Turns the LLVM dialect into a shared object.
#ifndef TALLOW_TARGET_LLVM_SHAREDOBJECT_H
#define TALLOW_TARGET_LLVM_SHAREDOBJECT_H

#include "Target/Description/Cpus.h"

#include <llvm-c/TargetMachine.h>

// `module` is what tallow-cpu-pipeline left.
void write_shared_object(Builder *b, MlirOperation module, const Cpu *cpu, const char *path);

// Binaries.c. Beside NAME.so, a GPU's binaries are NAME.0.spv, NAME.1.spv ... or NAME.0.ptx.
void write_binaries(Builder *b, Ops binaries, const char *shared_object);

// Link.c. It removes `object`, which `machine` wrote.
void link_object(Builder *b, const Architecture *architecture, LLVMContextRef context,
                 LLVMTargetMachineRef machine, const char *object, const char *path);

#endif
