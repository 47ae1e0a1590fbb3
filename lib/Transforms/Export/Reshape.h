// Collapses and expands one run of a tensor's dims.
#ifndef TALLOW_TRANSFORMS_EXPORT_RESHAPE_H
#define TALLOW_TRANSFORMS_EXPORT_RESHAPE_H

#include "Support/Inspect.h"
#include "Support/Map.h"

MlirValue join_dims(Builder *b, MlirValue tensor, int first, int count);
// The way back, for a tensor that has the shape of `like` with a run from `first` joined.
MlirValue part_dims_like(Builder *b, Map *known_sizes, MlirValue tensor, int first, MlirValue like);
MlirValue add_unit_dim(Builder *b, Map *known_sizes, MlirValue tensor, int ahead_of);

#endif
