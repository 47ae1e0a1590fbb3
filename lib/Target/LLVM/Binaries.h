// Gets a GPU's binaries out of a compiled module.
#ifndef TALLOW_TARGET_LLVM_BINARIES_H
#define TALLOW_TARGET_LLVM_BINARIES_H

#include "Support/Inspect.h"

Ops binaries_in(Builder *b, MlirOperation module); // the gpu.binary ops
// Beside a shared object at NAME.so, the binaries are NAME.0.spv, NAME.1.spv ... or NAME.0.ptx.
void write_binaries(Builder *b, MlirOperation module, const char *shared_object);

#endif
