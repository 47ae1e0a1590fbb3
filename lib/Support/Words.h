// Short names for the arithmetic that takes integers apart, with constants of their own type.
#ifndef TALLOW_SUPPORT_WORDS_H
#define TALLOW_SUPPORT_WORDS_H

#include "Support/Inspect.h"
#include "Support/Scalar.h"

static inline MlirValue shifted_left(Builder *b, MlirValue x, int bits) {
  return s_with_int(b, "arith.shli", x, bits);
}

static inline MlirValue shifted_right(Builder *b, MlirValue x, int bits) { // with zeros
  return s_with_int(b, "arith.shrui", x, bits);
}

static inline MlirValue masked(Builder *b, MlirValue x, int64_t mask) {
  return s_with_int(b, "arith.andi", x, mask);
}

static inline MlirValue compared(Builder *b, MlirValue x, Relation relation, int64_t y) {
  return s_compare(b, relation, x, s_int(b, type_of(x), y));
}

#endif
