// Finds the results of a planned function that are a copy of some tensor with elements replaced,
// as a scatter's is. Such a copy is made straight in the result, and state needs no copy at all.
#ifndef TALLOW_TARGET_LLVMCPU_UPDATES_H
#define TALLOW_TARGET_LLVMCPU_UPDATES_H

#include "Support/Builder.h"

// The bufferization.alloc_tensor, at the function's top level, whose memory is returned at this
// position after updates in place. It is null if there is none.
MlirOperation copy_returned_at(MlirOperation function, int position);

// The position of the argument that is copied there, if nothing reads it afterwards; or else -1.
int overwritable_input(Builder *b, MlirOperation function, int position);
// The position of the argument that is returned as it is, and first at this position; or else -1.
int unchanged_input(MlirOperation function, int position);

#endif
