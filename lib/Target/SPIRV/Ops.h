// Builds the types and ops of the SPIR-V dialect, which has no C constructors.
#ifndef TALLOW_TARGET_SPIRV_OPS_H
#define TALLOW_TARGET_SPIRV_OPS_H

#include "Support/Inspect.h"

MlirType pointer_to(Builder *b, const char *pointee, const char *storage_class);
// An enum attribute such as #spirv.scope<Device>, from "scope" and "Device".
MlirAttribute spirv_enum(Builder *b, const char *kind, const char *value);
MlirValue spirv_constant(Builder *b, MlirType type, MlirAttribute value);
MlirValue component(Builder *b, MlirValue vector, int position);

// Scalars.c. An f16 is held as its bits, and a complex number as a vector of two.
MlirType spirv_type(Builder *b, MlirType type);
// The value of an op that has no regions and one result, from converted operands.
MlirValue convert_scalar_op(Builder *b, MlirOperation op, Values operands);

// The func.funcs of all the gpu.modules in a module.
Ops device_functions(Builder *b, MlirOperation module);

#endif
