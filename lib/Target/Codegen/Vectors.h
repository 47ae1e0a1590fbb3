// Moves between scalars and vectors. A value that is the same in every lane stays a scalar.
#ifndef TALLOW_TARGET_CODEGEN_VECTORS_H
#define TALLOW_TARGET_CODEGEN_VECTORS_H

#include "Support/Inspect.h"

int lanes_of(MlirValue value); // 1 for a scalar
MlirType with_lanes(MlirType element, int lanes);
MlirValue broadcast_to(Builder *b, MlirValue value, int lanes);
void match_lanes(Builder *b, MlirValue *x, MlirValue *y);
// `kind` is one of vector.reduction's, such as "add". A scalar is returned as it is.
MlirValue reduce_lanes(Builder *b, const char *kind, MlirValue value);

#endif
