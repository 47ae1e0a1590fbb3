// Turns the LLVM dialect into a shared object.
#ifndef TALLOW_TARGET_LLVMCPU_NATIVE_H
#define TALLOW_TARGET_LLVMCPU_NATIVE_H

#include <mlir-c/IR.h>

// `module` is what tallow-cpu-pipeline left. `cpu` names a row of Targets.h, or is "host".
// A failure is reported as a diagnostic.
bool write_shared_object(MlirOperation module, const char *cpu, const char *path);

#endif
