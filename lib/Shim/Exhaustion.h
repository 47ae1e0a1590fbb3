// Survives an allocation that fails inside MLIR or LLVM, which would otherwise abort the process.
#ifndef TALLOW_SHIM_EXHAUSTION_H
#define TALLOW_SHIM_EXHAUSTION_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// False if memory ran out in `step`. MLIR cleans up nothing on its way out, so whatever `step` was
// working on must not be used again, nor freed.
bool survive_exhaustion(void (*step)(void *data), void *data);

#ifdef __cplusplus
}
#endif

#endif
