// Lets code that was planned for one CPU run on another that lacks its dot instructions.
#ifndef TALLOW_TARGET_LLVM_EMULATEDOTS_H
#define TALLOW_TARGET_LLVM_EMULATEDOTS_H

#include "Target/Description/Cpus.h"

// The calls, in a module of the LLVM dialect, on which LLVM would abort for this target.
Ops find_missing_dots(Builder *b, MlirOperation module, const CpuTarget *target);
void emulate_dot(Builder *b, MlirOperation call); // replaces it with plain arithmetic

#endif
