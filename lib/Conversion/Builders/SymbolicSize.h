// The representation behind Size.h: a symbolic size is a sum of terms, each a product of atoms.
//
// A size and its range describe the true integer, however large. Only the emitted value wraps.
#ifndef TALLOW_CONVERSION_BUILDERS_SYMBOLICSIZE_H
#define TALLOW_CONVERSION_BUILDERS_SYMBOLICSIZE_H

#include "Conversion/Builders/Size.h"
#include "Support/Map.h"

// Wide enough to hold every int64_t exactly. Bounds that it cannot hold are rounded outward.
typedef struct {
  long double low, high;
} Range;

// A sum, a difference or a product is an atom only if expanding it would overflow or be too large.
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

typedef LIST(struct SizeAtom *) SizeAtoms;

// What cannot be expanded further: an SSA value, a tensor's dim, or an operation on two sizes.
typedef struct SizeAtom {
  AtomKind kind;
  MlirValue source; // of ATOM_VALUE and ATOM_DIM
  Size lhs, rhs;    // the operands of the other kinds; `rhs` is also ATOM_DIM's dim
  Range range;
  bool is_data; // it depends on more than the sizes of tensors
  int id;
  int depth;      // of the atoms that it is made of
  MlirBlock home; // the outermost block in which it can be computed
  // The intern tables. Each entry is kept in its newest atom, so that every search is short.
  SizeAtoms atoms;
  LIST(struct SizeSum *) sums;
  LIST(Fact) facts;
} SizeAtom;

// A size that would be larger than these becomes an atom, so that time and stack stay bounded.
enum { MAX_DEGREE = 8, MAX_TERMS = 64, MAX_SUMMED_TERMS = 256, MAX_ATOM_DEPTH = 32 };

typedef struct {
  int64_t coefficient;
  int degree;
  SizeAtom *factors[MAX_DEGREE]; // by descending id
} SizeTerm;

typedef LIST(SizeTerm) SizeTerms;

typedef struct {
  int64_t constant;
  MlirValue value;
} Emitted;

// A check in `block` has established that the sum, plus `constant`, does not overflow.
typedef struct {
  int64_t constant;
  MlirBlock block;
} Checked;

typedef struct SizeSum {
  SizeTerms terms; // the leading one first; none is constant
  bool is_data;    // this and the next two follow from its atoms
  int depth;
  MlirBlock home;
  LIST(Emitted) emitted;
  LIST(Checked) checked;
} SizeSum;

typedef struct {
  MlirBlock entry;
  int atom_count;
  Map sources;      // an SSA value to the Atoms that read it
  SizeAtoms huge;   // constants beyond 64 bits, which are an error only once they are emitted
  SizeSum no_terms; // holds the emitted constants
} SizeTable;

static inline SizeTable *size_table(Builder *b) { return b->state; }

Size term_size(Builder *b, SizeTerm term);
Size atom_size(Builder *b, SizeAtom *atom);
Size intern_atom(Builder *b, SizeAtom atom);
MlirValue s_operation(Builder *b, AtomKind kind, MlirValue x, MlirValue y); // a quotient truncates
Size as_opaque(Builder *b, Size x); // emits it, and keeps only its value and its range
SizeAtom *lone_atom(Size x);        // null unless the size is one atom plus a constant

SizeAtom *leading_atom(Size x, Size y); // one of the two is not fixed

SizeTerms terms_of(Builder *b, Size x);
Size sum_of(Builder *b, SizeTerms terms);                   // no two of which have the same factors
bool collect_terms(Builder *b, SizeTerms terms, Size *sum); // false if a coefficient overflows
bool multiply_terms(SizeTerm x, SizeTerm y,
                    SizeTerm *product); // false if it is too large for a term
bool divide_terms(SizeTerm x, SizeTerm y, SizeTerm *quotient); // false if it leaves a remainder

Range range_of(Size x);
Range add_ranges(Range x, Range y);
Range multiply_ranges(Range x, Range y);
bool fits_int64(Range x);
MlirBlock home_of(Builder *b, Size x);
bool encloses(MlirBlock outer, MlirBlock inner); // a block encloses itself

#endif
