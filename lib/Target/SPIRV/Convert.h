// Rebuilds a device function in the SPIR-V dialect.
//
// Upstream's conversions are not used. They let the driver reorder float arithmetic, and they leave
// signed remainders, the rounding of f16, and the results of loops that never run undefined.
#ifndef TALLOW_TARGET_SPIRV_CONVERT_H
#define TALLOW_TARGET_SPIRV_CONVERT_H

#include "Support/Inspect.h"

// An f16 is held as its bits, and a complex number as a vector of two.
MlirType spirv_type(Builder *b, MlirType type);
// The value of an op that has no regions and one result, from converted operands. In Scalars.c.
MlirValue convert_scalar_op(Builder *b, MlirOperation op, Values operands);

#endif
