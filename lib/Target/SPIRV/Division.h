// Quotients and remainders of i64 whose divisor is known only at run time.
#ifndef TALLOW_TARGET_SPIRV_DIVISION_H
#define TALLOW_TARGET_SPIRV_DIVISION_H

#include "Support/Builder.h"

bool is_slow_division(MlirOperation op);
MlirValue divide_by_reciprocal(Builder *b, MlirOperation op); // its exact result, with no branch

#endif
