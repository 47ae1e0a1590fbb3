// Shapes, sets of dims, and PyTorch's rules for negative dims and broadcasting.
#ifndef TALLOW_CONVERSION_BUILDERS_SHAPE_H
#define TALLOW_CONVERSION_BUILDERS_SHAPE_H

#include "Conversion/Builders/Size.h"

enum { MAX_RANK = 16 };

// A plain value: a copy may be changed freely.
typedef struct {
  int rank;
  Size at[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){COUNT(((Size[]){__VA_ARGS__})), {__VA_ARGS__}})

// Dim `d` is in the set if bit `d` is.
typedef uint32_t Dims;

static inline Dims one_dim(int dim) { return 1U << dim; }
static inline Dims all_dims(int rank) { return one_dim(rank) - 1; }
static inline Dims dims_from(int first, int end) { return all_dims(end) & ~all_dims(first); }
static inline bool has_dim(Dims dims, int dim) { return dims >> dim & 1; }
Ints dims_list(Builder *b, Dims dims); // ascending

// Counts a negative dim from the end. As in PyTorch, rank 0 accepts the dims 0 and -1.
int wrap_dim(Builder *b, int64_t dim, int rank);
Dims wrap_dims(Builder *b, Ints dims, int rank);          // refuses repeats; empty for rank 0
Size wrap_position(Builder *b, Size position, Size size); // as Python counts from the end

Shape shape_from(Builder *b, Sizes sizes); // requires that none is negative
void shape_push(Builder *b, Shape *shape, Size size);
Shape shape_join(Builder *b, Shape head, Shape tail);
Shape shape_only(Shape shape, Dims dims);
Shape shape_without(Shape shape, Dims dims);
Shape shape_with_ones(Shape shape, Dims dims);
Shape shape_insert(Builder *b, Shape shape, int dim, Size size);
// Python's `shape[:dim]` and `shape[dim:]`, and a shape of the same rank that is all ones.
static inline Shape shape_head(Shape shape, int dim) { return shape_only(shape, all_dims(dim)); }
static inline Shape shape_tail(Shape shape, int dim) { return shape_only(shape, ~all_dims(dim)); }
static inline Shape shape_of_ones(Shape shape) { return shape_with_ones(shape, ~(Dims)0); }

Size shape_count(Builder *b, Shape shape); // of elements
bool is_empty_shape(Shape shape);          // some size is fixed at 0
bool same_shape(Shape x, Shape y);
Ints static_sizes(Builder *b, Shape shape); // with DYNAMIC
const char *shape_text(Builder *b, Shape shape);

Shape require_same_shape(Builder *b, Shape x, Shape y, const char *message);

// Whether a dynamic size may be a 1 that broadcasts. A function rules that out with the attribute
// `torch.assume_strict_symbolic_shapes`.
bool dynamic_sizes_broadcast(Builder *b);
Shape broadcast_shapes(Builder *b, Shape x, Shape y);

#endif
