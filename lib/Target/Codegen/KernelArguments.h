// Connects a kernel's arguments and results to the values and the memory that a launch gives it.
#ifndef TALLOW_TARGET_CODEGEN_KERNELARGUMENTS_H
#define TALLOW_TARGET_CODEGEN_KERNELARGUMENTS_H

#include "Target/Codegen/Emitter.h"

typedef LIST(Buffer *) Buffers;

// Reads one slot of a launch's argument buffer. The arguments have the first, and the results the
// next.
typedef struct {
  Val (*scalar)(Emitter *e, int slot, MlirValue argument, void *data);
  MlirValue (*address)(Emitter *e, int slot, void *data);
  void *data;
} ArgumentReader;

// Binds the arguments, emits the kernel's scalar ops, and returns the buffers of its results.
Buffers bind_arguments(Emitter *e, MlirOperation kernel, ArgumentReader reader);
// `list` is "arg_attrs" or "res_attrs". See ATTR_INNERMOST_DIM.
int stored_innermost_dim(MlirOperation kernel, const char *list, int position);

#endif
