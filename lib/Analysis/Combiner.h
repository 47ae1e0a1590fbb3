// The operations whose terms a reduction may take in any order.
#ifndef TALLOW_ANALYSIS_COMBINER_H
#define TALLOW_ANALYSIS_COMBINER_H

#include "Analysis/Structured.h"

typedef struct {
  const char *op, *vector_kind;
  enum { ZERO, ONE, ALL_ONES, LOWEST, HIGHEST } identity;
} Combiner;

const Combiner *combiner_named(const char *op); // null if there is none
// Null if the order of the terms matters. Else `combining` gets the body's op that takes a term.
const Combiner *find_combiner(Builder *b, const Generic *g, MlirOperation *combining);
MlirValue identity_of(Builder *b, const Combiner *combiner, MlirType type);

#endif
