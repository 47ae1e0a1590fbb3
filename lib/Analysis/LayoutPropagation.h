// Chooses which dimension of each tensor lies innermost in memory.
#ifndef TALLOW_ANALYSIS_LAYOUTPROPAGATION_H
#define TALLOW_ANALYSIS_LAYOUTPROPAGATION_H

#include "Support/Inspect.h"
#include "Support/Map.h"

// A convolution runs its channels along the vector lanes, so it wants them innermost. That wish
// spreads to whatever is computed from its result, and back through the copies that make its input,
// so a network changes layout only at its ends.
Map propagate_layouts(Builder *b, MlirOperation function);

// The dimension to store innermost, or -1 when row-major order does that already.
int innermost_dim(Builder *b, const Map *layouts, MlirValue tensor);
// Whether an op is a permutation whose preferred dimension lies innermost in its source already.
bool keeps_innermost_dim(Builder *b, const Map *layouts, MlirOperation op);

#endif
