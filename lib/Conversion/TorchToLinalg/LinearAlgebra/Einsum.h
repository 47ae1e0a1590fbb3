// Reads the equation of an Einstein summation.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_EINSUM_H
#define TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_EINSUM_H

#include "Conversion/Lowering.h"

// A label is a letter, or a negative number for a dim that an ellipsis stands for: -1 is the last.
typedef LIST(Ints) Subscripts;

// The labels of each operand's dims, and then those of the result's.
Subscripts read_equation(Builder *b, const char *text, Tensors operands);

#endif
