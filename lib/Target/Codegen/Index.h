// Index expressions, held as polynomials, so that a chain of reshapes cancels, and so that it is
// plain whether the lanes of a vector touch one element, neighbouring elements or scattered ones.
//
// A remainder is written as x - d * (x / d). Splitting an index and joining it again then gives the
// original back by itself, even when d is known only at run time.
#ifndef TALLOW_TARGET_CODEGEN_INDEX_H
#define TALLOW_TARGET_CODEGEN_INDEX_H

#include "Support/Inspect.h"

// Equal index expressions are the same pointer.
typedef struct Index Index;
typedef LIST(const Index *) Indices;
#define INDICES(...) LITERAL(Indices, const Index *, __VA_ARGS__)

typedef struct Algebra Algebra;
Algebra *new_algebra(Builder *b);
// Makes quotients use 32 bits where their bounds allow it, for devices that have no wider divider.
void ix_divide_narrowly(Algebra *a);
// Makes a loop multiply by the reciprocal of a divisor that is known only at run time. A 64-bit
// division takes from 10 to 90 cycles.
void ix_divide_by_reciprocals(Algebra *a);

const Index *ix_constant(Algebra *a, int64_t value);
// Each call makes a new variable. `value` is an i64 or a vector of them.
const Index *ix_unknown(Algebra *a, MlirValue value);
const Index *ix_natural(Algebra *a, MlirValue value); // one that is not negative
const Index *ix_lane(Algebra *a, int lanes);          // 0, 1, 2 ... across a vector
// Records that 0 <= x < bound wherever x matters. `x` must hold a variable that only it bounds.
const Index *ix_below(Algebra *a, const Index *x, const Index *bound);

const Index *ix_add(Algebra *a, const Index *x, const Index *y);
const Index *ix_sub(Algebra *a, const Index *x, const Index *y);
const Index *ix_mul(Algebra *a, const Index *x, const Index *y);
const Index *ix_offset(Algebra *a, const Index *x, int64_t offset);
const Index *ix_scale(Algebra *a, const Index *x, int64_t factor);
const Index *ix_product(Algebra *a, Indices factors);
// Wherever the result matters, x must not be negative and the divisor must be positive.
const Index *ix_div(Algebra *a, const Index *x, const Index *divisor);
const Index *ix_mod(Algebra *a, const Index *x, const Index *divisor);
const Index *ix_div_up(Algebra *a, const Index *x, const Index *divisor);
const Index *ix_ceil_div(Algebra *a, const Index *x, int64_t divisor);

// 1 if x >= least, and else 0. Unlike a comparison, it can be built again after `ix_rebind`.
const Index *ix_at_least(Algebra *a, const Index *x, int64_t least);
const Index *ix_min(Algebra *a, const Index *x, const Index *y); // of two that are not negative

// Between a position in row-major order and its coordinates.
const Index *ix_join(Algebra *a, Indices coordinates, Indices sizes);
Indices ix_split(Algebra *a, const Index *position, Indices sizes);
// For coordinates that will not be joined again. Each is built at the cursor and becomes a
// variable, so the addresses that it goes into have few terms.
Indices ix_split_for_good(Algebra *a, const Index *position, Indices sizes);

int64_t ix_static(const Index *x); // its value, or DYNAMIC
bool ix_is_natural(const Index *x);
bool ix_varies(const Index *x); // across the lanes
// If the lanes hold neighbouring values, the value of the first. Else null.
const Index *ix_first_lane(Algebra *a, const Index *x);

// Builds the value: an i64, or a vector of them if it varies.
MlirValue ix_value(Algebra *a, const Index *x);
// Builds x < y: a constant if the bounds decide it, and a scalar if all lanes agree.
MlirValue ix_less(Algebra *a, const Index *x, const Index *y);
bool ix_is_below(const Index *x, const Index *bound); // as far as the bounds tell

// The vectors of a row in which all lanes lie on one side of each edge, such as a padding's.
typedef struct {
  MlirOperation loop;             // over the vectors, whose body is being built
  const Index *position, *extent; // in the row
  Indices starts, ends;           // the edges that the body takes the position to lie between
} Interior;

// Until it is called with null, `ix_less` decides each comparison of the position with an invariant
// of the loop, and adds that to the edges. The caller must then keep the loop between them.
void ix_assume_interior(Algebra *a, Interior *interior);

// Gives a variable another value, in order to build the same index expressions in another function.
void ix_rebind(Algebra *a, const Index *variable, MlirValue value);

#endif
