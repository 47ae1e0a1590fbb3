// Converts between f32 and the bits of an 8-bit float, which are an i8 in builtin IR.
#ifndef TALLOW_CONVERSION_BUILDERS_FLOAT8_H
#define TALLOW_CONVERSION_BUILDERS_FLOAT8_H

#include "Dialect/Torch/Torch.h"

MlirValue float8_from_bits(Builder *b, MlirValue bits, Dtype dtype); // exact
// Rounds and overflows as PyTorch does: e4m3fn saturates, e5m2 gives infinity, and the others NaN.
MlirValue float8_to_bits(Builder *b, MlirValue x, Dtype dtype);
double float8_max(Dtype dtype); // the largest finite value

#endif
