// Follows the tensors inside planned loops, which are updated in place, back to their memory.
#ifndef TALLOW_TARGET_GPU_INPLACE_H
#define TALLOW_TARGET_GPU_INPLACE_H

#include "Support/Inspect.h"

// The tensor from outside `root` whose memory this one has.
MlirValue memory_of(MlirOperation root, MlirValue tensor);
// Whether `root` makes no tensors, and each that it carries stays in one memory.
bool stays_in_place(Builder *b, MlirOperation root);
bool is_inside(MlirOperation op, MlirOperation root); // true for `root` itself

#endif
