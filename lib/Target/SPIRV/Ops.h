// Builds the types and ops of the SPIR-V dialect, which has no C constructors.
#ifndef TALLOW_TARGET_SPIRV_OPS_H
#define TALLOW_TARGET_SPIRV_OPS_H

#include "Target/GPU/Target.h"

enum { QUAD = 4 }; // a shared array of 32-bit elements is one of vectors

MlirType pointer_to(Builder *b, const char *pointee, const char *storage_class);
// An enum attribute such as #spirv.scope<Device>, from "scope" and "Device".
MlirAttribute spirv_enum(Builder *b, const char *kind, const char *value);
MlirValue spirv_constant(Builder *b, MlirType type, MlirAttribute value);
MlirValue component(Builder *b, MlirValue vector, int position);
MlirValue leading_zeros(Builder *b, MlirValue x); // math.ctlz, by the device's instruction

// These three define their symbol on its first use. The last two give an i32.
MlirValue global(DeviceFunction *f, const char *name, MlirType type, bool is_built_in);
MlirValue built_in(DeviceFunction *f, const char *name);
MlirValue specialization_constant(DeviceFunction *f, const char *name, int id, int fallback);

// Pointers to parts. A position in shared memory is an i64.
MlirValue member(Builder *b, MlirValue base, MlirValue position, MlirType type,
                 const char *storage_class);
MlirValue shared_member(Builder *b, MlirValue data, MlirValue position, MlirType type);
// The vector that holds the element at this offset.
MlirValue quad_pointer(Builder *b, MlirType element, MlirValue data, MlirValue offset);

// Scalars.c. An f16 or an f64 is held as its bits, so that moving one needs no capability, and a
// complex number as a vector of two.
MlirType spirv_type(Builder *b, MlirType type);
bool computes_in_f64(MlirOperation op); // rather than only moving one
// The value of an op that has no regions and one result, from converted operands.
MlirValue convert_scalar_op(Builder *b, MlirOperation op, Values operands);

// Whether one of the ops, which has this name unless that is null, gives a value of this type.
bool has_value(Builder *b, Ops ops, const char *op, const char *type_name);
// The func.funcs of all the gpu.modules in a module.
Ops device_functions(Builder *b, MlirOperation module);

#endif
