// The representation of sizes, which Size.c, Require.c, Overflow.c and Polynomial.c share.
//
// A polynomial and its range describe the true integer, however large. Only the emitted value
// wraps.
#ifndef TALLOW_CONVERSION_BUILDERS_SYMBOLICSIZE_H
#define TALLOW_CONVERSION_BUILDERS_SYMBOLICSIZE_H

#include "Conversion/Builders/Size.h"
#include "Support/Map.h"

// Wide enough to hold every int64_t exactly. Bounds that it cannot hold are rounded outward.
typedef struct {
  long double low, high;
} Range;

// A sum, a difference or a product is an atom only if no polynomial can hold it.
typedef enum {
  ATOM_VALUE,
  ATOM_DIM,
  ATOM_SUM,
  ATOM_DIFFERENCE,
  ATOM_PRODUCT,
  ATOM_QUOTIENT,
  ATOM_MIN,
  ATOM_MAX
} AtomKind;

// A relation that a check in `block` has established.
typedef struct {
  Size x, y;
  Relation relation;
  MlirBlock block;
} Fact;

typedef LIST(struct Atom *) Atoms;

// A variable of the polynomials.
typedef struct Atom {
  AtomKind kind;
  MlirValue source; // of ATOM_VALUE and ATOM_DIM
  Size left, right; // the operands of the other kinds; `right` is also ATOM_DIM's dim
  Range range;
  bool is_data; // it depends on more than the sizes of tensors
  int id;
  int depth;      // of the atoms that it is made of
  MlirBlock home; // the outermost block in which it can be computed
  // What is built on sizes is filed under their leading atom, which keeps every search short.
  Atoms atoms;
  LIST(struct Sum *) sums;
  LIST(Fact) facts;
} Atom;

// A size that would be larger than these becomes an atom, so that time and stack stay bounded.
enum { MAX_DEGREE = 8, MAX_TERMS = 64, MAX_SUMMED_TERMS = 256, MAX_ATOM_DEPTH = 32 };

typedef struct {
  int64_t coefficient;
  int degree;
  Atom *factors[MAX_DEGREE]; // by descending id
} Term;

typedef LIST(Term) Terms;

typedef struct {
  int64_t constant;
  MlirValue value;
} Emitted;

// A check in `block` has established that the sum, plus `constant`, does not overflow.
typedef struct {
  int64_t constant;
  MlirBlock block;
} Checked;

typedef struct Sum {
  Terms terms; // the leading one first; none is constant
  LIST(Emitted) emitted;
  LIST(Checked) checked;
} Sum;

typedef struct {
  MlirBlock entry;
  int atom_count;
  Map sources;  // an SSA value to the Atoms that read it
  Atoms huge;   // constants beyond 64 bits, which are an error only once they are emitted
  Sum no_terms; // holds the emitted constants
} SizeTable;

static inline SizeTable *size_table(Builder *b) { return b->state; }

Size intern_atom(Builder *b, Atom atom);
Size as_opaque(Builder *b, Size x); // emits it, and keeps only its value and its range
Atom *lone_atom(Size x);            // null unless the size is one atom plus a constant

Atom *leading_atom(Size x, Size y); // one of the two is not fixed
bool depends_on_data(Size x);
int depth_of(Size x); // 0 if it is fixed

Terms terms_of(Builder *b, Size x);
Size sum_of(Builder *b, Terms terms);                   // no two of which have the same factors
bool collect_terms(Builder *b, Terms terms, Size *sum); // false if a coefficient overflows
bool multiply_terms(Term x, Term y, Term *product);     // false if it is too large for a term
bool divide_terms(Term x, Term y, Term *quotient);      // false if it leaves a remainder

Range range_of(Size x);
Range add_ranges(Range x, Range y);
Range subtract_ranges(Range x, Range y);
Range multiply_ranges(Range x, Range y);
bool fits_int64(Range x);
MlirBlock home_of(Builder *b, Size x);
bool encloses(MlirBlock outer, MlirBlock inner); // a block encloses itself

#endif
