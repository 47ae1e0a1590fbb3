// Turns the LLVM dialect into a shared object.
#ifndef TALLOW_TARGET_LLVM_SHAREDOBJECT_H
#define TALLOW_TARGET_LLVM_SHAREDOBJECT_H

#include "Target/Description/Cpus.h"

// `module` is what tallow-cpu-pipeline left.
void write_shared_object(Builder *b, MlirOperation module, const Cpu *cpu, const char *path);

#endif
