// Moves between scalars and vectors. A value that is the same in every lane stays a scalar.
#ifndef TALLOW_TARGET_CODEGEN_VECTORS_H
#define TALLOW_TARGET_CODEGEN_VECTORS_H

#include "Support/Inspect.h"

int lanes_of(MlirValue value); // 1 for a scalar
// A vector has no complex elements, so each lane holds the two parts in one integer.
MlirType with_lanes(MlirType element, int lanes);
MlirValue broadcast_to(Builder *b, MlirValue value, int lanes);
void match_lanes(Builder *b, MlirValue *x, MlirValue *y);
// `kind` is one of vector.reduction's, such as "add". A scalar is returned as it is.
MlirValue reduce_lanes(Builder *b, const char *kind, MlirValue value);
// Each of `picks` counts through the lanes of `x`, and then those of `y`.
MlirValue shuffle_lanes(Builder *b, MlirValue x, MlirValue y, Ints picks);
MlirValue interleave_lanes(Builder *b, MlirValue even, MlirValue odd);

// Between complex numbers of that type, or a vector of them, and their parts: 0 is the real one.
MlirValue join_parts(Builder *b, MlirType complex, MlirValue real, MlirValue imag);
MlirValue complex_part(Builder *b, MlirType complex, MlirValue z, int part);

#endif
