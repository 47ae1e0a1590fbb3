// Follows the tensors inside planned loops, which are updated in place, back to their memory, and
// finds the loops whose iterations share none of it.
#ifndef TALLOW_ANALYSIS_INPLACE_H
#define TALLOW_ANALYSIS_INPLACE_H

#include "Support/Inspect.h"

// The tensor from outside `root` whose memory this one has.
MlirValue memory_of(MlirOperation root, MlirValue tensor);
// Whether `root` makes no tensors, and each that it carries stays in one memory.
bool stays_in_place(Builder *b, MlirOperation root);
bool is_inside(MlirOperation op, MlirOperation root); // true for `root` itself

bool is_loop(MlirOperation op);
bool counts_from_zero(MlirOperation op); // whether it is an scf.for of 64 bits, in steps of 1
bool carries_only_tensors(MlirOperation loop);
// The insertions under `root`, and the extractions from the memory that they write.
Ops accesses_to_updated(Builder *b, MlirOperation root);
// Whether each memory has a dimension that all of these accesses index with the loop's counter. Its
// iterations can then run in any order.
bool keeps_to_own_slices(Builder *b, MlirOperation root, Ops accesses, MlirOperation loop);
// Whether the counter is the last index of them all, so that iterations can be a vector's lanes.
bool counts_last_dim(Ops accesses, MlirOperation loop);

#endif
