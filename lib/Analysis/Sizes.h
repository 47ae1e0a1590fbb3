// Finds the run-time sizes of a tensor without computing the tensor.
#ifndef TALLOW_ANALYSIS_SIZES_H
#define TALLOW_ANALYSIS_SIZES_H

#include "Support/Inspect.h"
#include "Support/Map.h"

// `known` remembers the answers, so that one size is one value. What has to be computed is built
// next to the tensor's definition. Only arguments and the results of control flow need a
// tensor.dim.
Values sizes_of(Builder *b, Map *known, MlirValue tensor);
Values dynamic_sizes_of(Builder *b, Map *known, MlirValue tensor);

bool are_equal_sizes(MlirValue x, MlirValue y); // as far as can be seen

// Makes the users of a tensor.dim use that size instead.
void resolve_dim(Builder *b, Map *known, MlirOperation op);

// Records the sizes of `tensor`, given those that its type leaves open.
void set_dynamic_sizes(Builder *b, Map *known, MlirValue tensor, Values dynamic);

#endif
