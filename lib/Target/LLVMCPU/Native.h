// Turns the LLVM dialect into a shared object.
#ifndef TALLOW_TARGET_LLVMCPU_NATIVE_H
#define TALLOW_TARGET_LLVMCPU_NATIVE_H

#include "Target/LLVMCPU/Targets.h"

// `module` is what tallow-cpu-pipeline left.
void write_shared_object(Builder *b, MlirOperation module, const Cpu *cpu, const char *path);

#endif
