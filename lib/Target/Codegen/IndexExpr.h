// The representation behind Index.h.
#ifndef TALLOW_TARGET_CODEGEN_INDEXEXPR_H
#define TALLOW_TARGET_CODEGEN_INDEXEXPR_H

#include "Target/Codegen/Index.h"

enum { MAX_FACTORS = 6, MAX_TERMS = 48, INDEX_BUCKETS = 512 };
#define UNBOUNDED INT64_MAX

typedef struct Atom {
  int id; // later atoms belong to deeper loops, for the most part
  enum { VARIABLE, LANE, QUOTIENT } kind;
  bool varies, is_natural;
  int64_t max;
  MlirValue value;
  int binding; // of a quotient: the Algebra's count when its value was built
  const Index *numerator, *denominator;
  struct Atom *next_quotient; // with the same numerator
} Atom;

typedef struct {
  int64_t coefficient;
  Atom *factors[MAX_FACTORS]; // latest first, then nulls
} Term;

typedef LIST(Term) Terms;

struct Index {
  Terms terms;        // in order of their factors, so a constant comes first
  const Index *bound; // from `ix_below`
  Atom *quotients;
  Index *next_in_bucket;
};

struct Algebra {
  Builder *b;
  int atoms, bindings;
  bool divides_narrowly, divides_by_reciprocals;
  Interior *interior;
  Index *buckets[INDEX_BUCKETS];
};

const Index *from_terms(Algebra *a, Terms terms);
const Index *from_atom(Algebra *a, Atom atom);
// Bounds on the value. Those that are unknown are -UNBOUNDED and UNBOUNDED.
void bounds_of(const Index *x, int64_t *min, int64_t *max);
// If x = step * whole + rest with 0 <= rest < step, gives `whole`. Else null.
const Index *whole_steps(Algebra *a, const Index *x, int64_t step);

#endif
