// Symbolic sizes, like PyTorch's SymInt. They stand for sizes, offsets and every other
// `!torch.int`.
//
// A size is kept as a sum of terms in normal form, so `2 * (n + 1)` and `n + n + 2` are the same
// size, and become the same SSA value. No IR is emitted until `size_value` asks for it.
#ifndef TALLOW_CONVERSION_BUILDERS_SIZE_H
#define TALLOW_CONVERSION_BUILDERS_SIZE_H

#include "Conversion/Builders/Element.h"

typedef struct {
  int64_t constant;
  struct SizeSum *symbolic; // the other terms, interned; null when the size is fixed
} Size;

typedef LIST(Size) Sizes;

#define MAX_ELEMENTS (INT64_C(1) << 56) // no address space holds more

// Starts a function. Sizes from an earlier one must not be used after this.
void begin_sizes(Builder *b, MlirBlock entry);

static inline Size fixed(int64_t number) { return (Size){number}; }
static inline bool is_fixed(Size x) { return !x.symbolic; }
static inline bool size_is(Size x, int64_t number) { return is_fixed(x) && x.constant == number; }
static inline bool same_size(Size x, Size y) {
  return x.constant == y.constant && x.symbolic == y.symbolic;
}
bool depends_on_data(Size x); // on more than the sizes of tensors

Size size_of(Builder *b, MlirValue integer);             // an index or a signed integer
Size size_of_dim(Builder *b, MlirValue tensor, int dim); // of a builtin tensor
MlirValue size_value(Builder *b, Size x);                // an index
MlirValue s_size(Builder *b, Size x, Dtype dtype);       // the same as an element
const char *size_text(Builder *b, Size x);               // the number, or "?"

Size size_add(Builder *b, Size x, Size y);
Size size_sub(Builder *b, Size x, Size y);
Size size_mul(Builder *b, Size x, Size y);
Size size_plus(Builder *b, Size x, int64_t y);
Size size_times(Builder *b, Size x, int64_t y);
Size size_min(Builder *b, Size x, Size y);
Size size_max(Builder *b, Size x, Size y);
// These three round as Python does. Dividing by 0 is safe, but means nothing.
Size size_div(Builder *b, Size x, Size y);
Size size_ceil_div(Builder *b, Size x, Size y);
Size size_mod(Builder *b, Size x, Size y);
Size size_select(Builder *b, MlirValue condition, Size x, Size y);

// Whether the relation is proven at compile time.
bool surely(Builder *b, Size x, Relation relation, Size y);
// An i1, which is a constant if the relation or its opposite is proven.
MlirValue size_compare(Builder *b, Size x, Relation relation, Size y);

// A requirement that is known to be broken is a compile error, and one that is not proven is
// checked at run time. `message` says what is required, as in "the step must be positive".
void require(Builder *b, Size x, Relation relation, Size y, const char *message);
Size require_equal(Builder *b, Size x, Size y, const char *message); // gives the simpler one
// Always checked at run time, so it also suits a loop's body, which may never run.
void require_true(Builder *b, MlirValue condition, const char *message);

// Sizes are exact, but their values have 64 bits. This checks that the value is the true one.
void require_no_overflow(Builder *b, Size x);
// The same for an i64 that wraps, given an f64 that is within 2**62 of the true integer.
void require_near(Builder *b, MlirValue wrapped, MlirValue estimate);

// Moves the cursor out to `block`, ahead of the op that holds it now, and returns the old cursor.
Cursor hoist_to(Builder *b, MlirBlock block);

#endif
