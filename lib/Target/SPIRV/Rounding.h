// Correctly rounded division and square roots of f32 and f64, from Vulkan's rough ones.
// Where an operand or the result is not a normal number, the device's own result stands.
#ifndef TALLOW_TARGET_SPIRV_ROUNDING_H
#define TALLOW_TARGET_SPIRV_ROUNDING_H

#include "Support/Builder.h"

MlirValue rounded_quotient(Builder *b, MlirValue x, MlirValue y);
MlirValue rounded_root(Builder *b, MlirValue x);

#endif
