// The argument buffer, in which an entry point hands a kernel's launcher the arguments, and then
// the memory for the results. Each has a slot of one size.
#ifndef TALLOW_TARGET_HOST_ARGUMENTBUFFER_H
#define TALLOW_TARGET_HOST_ARGUMENTBUFFER_H

#include "Target/Host/LlvmOps.h"

#include "tallow/abi.h"

enum {
  SLOT_BYTES = TALLOW_SLOT_BYTES,
  SPARE_SLOTS = 2, // follow the others, for a launcher to fill
};

int64_t argument_buffer_bytes(MlirOperation call);
// A launcher takes the TallowCall and the argument buffer, and returns an error or null.
const char *launcher_name(Builder *b, const char *kernel);
// The slot at this position, as a tensor of rank 0 with the type of the scalar `value`.
Buffer *scalar_slot(Emitter *e, MlirValue buffer, int position, MlirValue value);
// Makes the indices that were built from a kernel's arguments read this buffer instead.
void rebind_sizes(Emitter *e, Values arguments, MlirValue buffer);

#endif
