// Arithmetic on one element of a tensor, beyond Support/Scalar.h: conversions between dtypes, and
// formulas with literals in them.
#ifndef TALLOW_CONVERSION_BUILDERS_ELEMENT_H
#define TALLOW_CONVERSION_BUILDERS_ELEMENT_H

#include "Dialect/Torch/Torch.h"
#include "Support/Inspect.h"
#include "Support/Scalar.h"

//===- Dtypes -------------------------------------------------------------------------------===//

static inline Category category_of(Dtype dtype) { return dtype_info(dtype)->category; }
static inline const char *dtype_name(Dtype dtype) { return dtype_info(dtype)->name; }
MlirType dtype_type(Builder *b, Dtype dtype); // builtin

// The dtype that arithmetic is done in, like PyTorch's opmath type: float32 for the narrower
// floats, and a wider signed integer for bool and the unsigned ones. So formulas ignore narrow
// floats and signedness. uint64 stays as it is, and only ops that need no sign take it.
Dtype compute_dtype(Dtype dtype);

// A set of categories.
typedef enum {
  BOOLS = 1 << CATEGORY_BOOL,
  INTEGERS = 1 << CATEGORY_INT,
  FLOATS = 1 << CATEGORY_FLOAT,
  COMPLEXES = 1 << CATEGORY_COMPLEX,
  INTEGRAL = BOOLS | INTEGERS,
  REALS = INTEGRAL | FLOATS,
  INEXACT = FLOATS | COMPLEXES,
  NUMBERS = INTEGERS | INEXACT,
  ALL_DTYPES = REALS | COMPLEXES,
} Categories;

static inline bool dtype_in(Dtype dtype, unsigned set) { return set >> category_of(dtype) & 1; }
void require_dtype(Builder *b, Dtype dtype, unsigned categories);

//===- Conversions --------------------------------------------------------------------------===//

// As `Tensor.to`: a cast that the program asked for, whose rounding is always kept.
MlirValue s_convert(Builder *b, MlirValue x, Dtype from, Dtype to);
// A cast of an op's operand or result, which a fused kernel may skip to stay in float32.
MlirValue s_convert_implicitly(Builder *b, MlirValue x, Dtype from, Dtype to);
MlirValue s_widen(Builder *b, MlirValue x, Dtype from); // implicitly, to its compute dtype
MlirValue s_narrow(Builder *b, MlirValue x, Dtype to);  // implicitly, from its compute dtype

MlirValue s_bits(Builder *b, MlirValue x);           // of a float, as an integer of its width
MlirValue s_to_index(Builder *b, MlirValue integer); // which is signed
MlirValue s_from_index(Builder *b, MlirValue index, Dtype dtype);

//===- Literals -----------------------------------------------------------------------------===//

bool constant_float(MlirValue value, double *number); // integer constants count too

MlirValue s_number(Builder *b, MlirType type, double number); // of any element type, even complex
MlirValue s_like(Builder *b, MlirValue model, double number); // of the type of `model`
MlirValue s_lowest(Builder *b, Dtype dtype);                  // -infinity for floats
MlirValue s_highest(Builder *b, Dtype dtype);                 // infinity for floats

MlirValue s_plus(Builder *b, MlirValue x, double y);
MlirValue s_times(Builder *b, MlirValue x, double y);
MlirValue s_from(Builder *b, double x, MlirValue y); // x - y
MlirValue s_over(Builder *b, double x, MlirValue y); // x / y
MlirValue s_is(Builder *b, MlirValue x, Relation relation, double y);
// `condition ? exception : x`
MlirValue s_unless(Builder *b, MlirValue condition, double exception, MlirValue x);
MlirValue s_polynomial(Builder *b, MlirValue x, const double *coefficients, int count); // from x**0

//===- Functions ----------------------------------------------------------------------------===//

// These take complex numbers too.
MlirValue s_math(Builder *b, const char *function, MlirValue x); // "exp" for math.exp, and so on
MlirValue s_neg(Builder *b, MlirValue x);
MlirValue s_abs(Builder *b, MlirValue x);
MlirValue s_equal(Builder *b, MlirValue x, MlirValue y);
MlirValue s_real(Builder *b, MlirValue x);
MlirValue s_imag(Builder *b, MlirValue x);
MlirValue s_conj(Builder *b, MlirValue x);
MlirValue s_complex(Builder *b, MlirValue real, MlirValue imag);
MlirValue s_is_infinite(Builder *b, MlirValue x);
MlirValue s_is_finite(Builder *b, MlirValue x);

// How a reduction or a scatter combines a new element with the accumulator. MEAN only sums.
typedef enum { REPLACE, SUM, PRODUCT, MEAN, MAXIMUM, MINIMUM } ReductionType;
MlirValue s_reduce(Builder *b, ReductionType type, MlirValue accumulator, MlirValue x);
MlirValue s_identity(Builder *b, ReductionType type, Dtype dtype);

// Integer division that never traps. Dividing by 0 means nothing, so check for it first.
MlirValue s_trunc_quotient(Builder *b, MlirValue x, MlirValue y);
MlirValue s_floor_quotient(Builder *b, MlirValue x, MlirValue y);

#endif
