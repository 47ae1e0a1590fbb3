// The rows of the pointwise families. Their driver broadcasts, promotes and widens the operands,
// so a row says only how to compute one element.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_POINTWISE_POINTWISE_H
#define TALLOW_CONVERSION_TORCHTOLINALG_POINTWISE_POINTWISE_H

#include "Conversion/Lowering.h"

// How the result's dtype follows from the operands' common one.
typedef enum {
  PROMOTED,
  INT_TO_FLOAT,  // bools and integers are computed as float32
  BOOL_TO_INT,   // bools are computed as int64
  TO_BOOL,       // the body gives an i1
  TO_REAL,       // the body gives a real number for a complex one
  FLOAT_TO_REAL, // both INT_TO_FLOAT and TO_REAL
  TO_COMPLEX,    // the body gives a complex number for real ones
  ALL_BOOL,      // the operands are converted to bool
} Promotion;

// What the body sees of an operand.
typedef enum {
  WIDE,    // its compute dtype; a fused kernel may have skipped its rounding to 16 bits
  ROUNDED, // its compute dtype, after rounding to the common dtype: for discontinuous functions
  EXACT,   // as ROUNDED, but an operand of rank 0 keeps its precision, as it does in PyTorch
  DOUBLE,  // float64, for formulas that lose digits on the way
  STORED,  // the common dtype itself: for ops that only pick values or work on bits
} Precision;

// `x` has the op's tensor and number arguments, in the order of the schema. None is a null value.
typedef MlirValue (*Formula)(Builder *b, const MlirValue *x);

typedef struct Pointwise {
  const char *ops;
  Promotion promotion;
  int arity; // how many arguments decide the dtype, if not just the first; the rest are converted
  unsigned takes; // the categories that the common dtype may have, after INT_TO_FLOAT
  // One of these four computes an element.
  Formula body;
  MlirValue (*unary)(Builder *b, MlirValue x);
  MlirValue (*binary)(Builder *b, MlirValue x, MlirValue y); // which implies an arity of 2
  const char *math; // a function of the math and complex dialects
  Precision precision;
  MlirValue (*complex)(Builder *b, MlirValue z); // for a `math` function that complex lacks
  const char *mask; // the name of a bool argument that is passed as it is
  // For an op that checks its arguments, or has several forms. It returns the row to use.
  const struct Pointwise *(*refine)(Builder *b, const Args *a, const struct Pointwise *row);
} Pointwise;

void drive_pointwise(Builder *b, Args *a, const void *row);

// Applies a row that is in no table.
Tensor t_apply_row(Builder *b, const Pointwise *row, Tensors arguments);

// One element of any pointwise op, from arguments that are already in a compute dtype.
MlirValue s_apply(Builder *b, const char *op, Values arguments);

// These keep a NaN in either operand, and the sign of a zero in `x`.
MlirValue s_at_least(Builder *b, MlirValue x, MlirValue bound);
MlirValue s_at_most(Builder *b, MlirValue x, MlirValue bound);

#endif
