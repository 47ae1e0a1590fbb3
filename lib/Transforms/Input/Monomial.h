// Sizes as a constant times a product of values, which is all that reshapes compute.
#ifndef TALLOW_TRANSFORMS_INPUT_MONOMIAL_H
#define TALLOW_TRANSFORMS_INPUT_MONOMIAL_H

#include "Support/Inspect.h"
#include "Support/Map.h"

typedef struct {
  int64_t coefficient;
  Values factors; // in the order in which they were first met
} Monomial;

// What is known of the integers at the top level of a function, up to some point in it.
typedef struct {
  Map sizes; // for `sizes_of`
  Map atoms; // about each value that is a factor
  Map forms; // the monomial of each value that has been looked at
} SizeFacts;

Monomial monomial_of(Builder *b, SizeFacts *facts, MlirValue integer);
bool multiply_monomials(Builder *b, const SizeFacts *facts, Monomial *x, Monomial y);
bool same_monomial(Monomial x, Monomial y);
// Equal monomials give ops that CSE joins.
MlirValue build_monomial(Builder *b, Monomial x, MlirType type);
void assume_equal(Builder *b, SizeFacts *facts, MlirValue x, MlirValue y);

#endif
