// Tensors as lowerings see them, and the operations from which composite ops are written.
#ifndef TALLOW_CONVERSION_BUILDERS_TENSOR_H
#define TALLOW_CONVERSION_BUILDERS_TENSOR_H

#include "Conversion/Builders/Shape.h"

// The builtin type of `value` is static exactly where `shape` is fixed, unless it is sparse.
typedef struct {
  MlirValue value; // null for an optional tensor that is absent
  Dtype dtype;
  Shape shape;
  // A Python number has rank 0, a scalar `value`, and the lowest priority in promotion. Only the
  // pointwise operations, `t_item`, `t_expand` and the inputs of loops take one.
  bool is_number;
} Tensor;

typedef LIST(Tensor) Tensors;
#define TENSORS(...) LITERAL(Tensors, Tensor, __VA_ARGS__)

static inline bool is_given(Tensor x) { return x.value.ptr != NULL; }
static inline Size dim_size(Tensor x, int dim) { return x.shape.rank ? x.shape.at[dim] : fixed(1); }

void require_rank(Builder *b, Tensor x, const char *name, int least, int most);
void require_same_dtype(Builder *b, Tensor x, Tensor y);
void require_elements(Builder *b, Tensor x, Dims dims); // none of these dims is empty

//===- Creation and elements: Tensor.c ------------------------------------------------------===//

MlirType builtin_type(Builder *b, Shape shape, Dtype dtype);
Tensor t_wrap(Builder *b, MlirValue tensor, Dtype dtype); // takes its sizes from the value
// The same elements under sizes that the caller knows to be equal to the old ones.
Tensor t_with_shape(Builder *b, Tensor x, Shape shape);

Tensor t_number(MlirValue scalar, Dtype dtype);
Tensor t_float(Builder *b, double number);
Tensor t_int(Builder *b, Size number);
bool number_is(Tensor x, double number); // whether it is that Python number, as a constant

Tensor t_empty(Builder *b, Shape shape, Dtype dtype); // uninitialised
Tensor t_filled(Builder *b, Shape shape, Dtype dtype, MlirValue element);
Tensor t_full(Builder *b, Shape shape, Dtype dtype, double number);
Tensor t_iota(Builder *b, Size count); // 0, 1, 2... in int64
Tensor t_eye(Builder *b, Size rows, Size columns, Dtype dtype);
// A bool matrix that says where `column - row` has the relation to `diagonal`.
Tensor t_band(Builder *b, Size rows, Size columns, Relation relation, Size diagonal);

// The indices must be in range: see `checked_index`.
MlirValue t_extract(Builder *b, Tensor x, Values indices);
Tensor t_insert(Builder *b, Tensor x, Values indices, MlirValue element);
// The one element of a number, or of a tensor that has only one, as `dtype`.
MlirValue t_item(Builder *b, Tensor x, Dtype dtype);
// Refuses a constant number that `dtype` cannot hold, as PyTorch's fills and clamps do.
void require_fits(Builder *b, Tensor x, Dtype dtype);
MlirValue t_checked_item(Builder *b, Tensor x, Dtype dtype); // both of those

// Gives an integer element as an index, after a run-time check that it is below `size`.
typedef enum { NO_NEGATIVES, WRAP_NEGATIVES } Negatives;
MlirValue checked_index(Builder *b, MlirValue integer, Size size, Negatives negatives);

//===- Views and data movement: Views.c -----------------------------------------------------===//
// Dims are not negative here. Only `t_reshape`, `t_expand` and `t_cat` check the sizes.

Tensor t_reshape(Builder *b, Tensor x, Shape shape);
Tensor t_flatten(Builder *b, Tensor x, int first, int end); // dims `first` to `end - 1` become one
Tensor t_ravel(Builder *b, Tensor x);                       // to rank 1
Tensor t_unsqueeze(Builder *b, Tensor x, int dim);
Tensor t_at_least_1d(Builder *b, Tensor x);
// Checks that the vector has an element for each channel of `shape`, and lines it up with dim 1.
Tensor t_per_channel(Builder *b, Tensor vector, Shape shape);
Tensor t_split_groups(Builder *b, Tensor x, int dim, Size groups); // the groups come ahead of `dim`
Tensor t_permute(Builder *b, Tensor x, Ints order);
Tensor t_transpose(Builder *b, Tensor x, int dim, int other);
Tensor t_transpose_matrices(Builder *b, Tensor x); // the last two dims
Tensor t_move_dim(Builder *b, Tensor x, int from, int to);
Tensor t_expand(Builder *b, Tensor x, Shape shape);
Tensor t_flip(Builder *b, Tensor x, Dims dims);
Tensor t_cat(Builder *b, Tensors parts, int dim); // of one dtype and rank

// The offsets, sizes and strides of a tensor.extract_slice or a tensor.insert_slice.
typedef struct {
  Shape start, length, step;
} Box;

Box whole_box(Shape shape);
Tensor t_extract_box(Builder *b, Tensor x, Box box);
Tensor t_insert_box(Builder *b, Tensor x, Box box, Tensor part);
Tensor t_slice(Builder *b, Tensor x, int dim, Size start, Size length);
Tensor t_select(Builder *b, Tensor x, int dim, Size index);
// `before` and `after` have an amount for each dim. A negative amount crops.
Tensor t_pad(Builder *b, Tensor x, Shape before, Shape after, MlirValue element);
Tensor t_pad_zeros(Builder *b, Tensor x, Shape before, Shape after);

//===- Pointwise: TorchToLinalg/Pointwise ---------------------------------------------------===//
// These broadcast and promote as the PyTorch ops of the same names do.

// Any pointwise op, as in `t_apply(b, "aten.exp", TENSORS(x))`. Give every argument of its schema.
Tensor t_apply(Builder *b, const char *op, Tensors arguments);
Tensor t_add(Builder *b, Tensor x, Tensor y);
Tensor t_sub(Builder *b, Tensor x, Tensor y);
Tensor t_mul(Builder *b, Tensor x, Tensor y);
Tensor t_div(Builder *b, Tensor x, Tensor y);
Tensor t_where(Builder *b, Tensor condition, Tensor x, Tensor y);

Tensor t_cast(Builder *b, Tensor x, Dtype dtype); // as `Tensor.to`
// A composite op widens its operands, computes, and narrows its result: see `s_widen`.
Tensor t_widen(Builder *b, Tensor x);
Tensor t_narrow(Builder *b, Tensor x, Dtype dtype);

Dtype common_type(Builder *b, Dtype x, Dtype y);  // as `torch.promote_types`
Dtype result_dtype(Builder *b, Tensors operands); // as `torch.result_type`

//===- Reductions: TorchToLinalg/Reduction --------------------------------------------------===//
// The result has the dtype of `x`. An empty set of dims reduces nothing.

typedef enum { DROPDIM, KEEPDIM } KeepDim;

Tensor t_sum(Builder *b, Tensor x, Dims dims, KeepDim keep);
Tensor t_mean(Builder *b, Tensor x, Dims dims, KeepDim keep);
Tensor t_amax(Builder *b, Tensor x, Dims dims, KeepDim keep); // the lowest value, over no elements
Tensor t_amin(Builder *b, Tensor x, Dims dims, KeepDim keep);

// Checks at run time that every element has the relation to `bound`: LT, LE, GT or GE.
void require_all(Builder *b, Tensor x, Relation relation, double bound, const char *message);

// Along `dims`, for a tensor in its compute dtype. In TorchToLinalg/NN/Normalization.c.
typedef struct {
  Tensor probabilities;
  Tensor max, sum; // with the dims kept: the probabilities are exp(x - max) / sum
} Softmax;

typedef enum { MASKED_ROWS_GIVE_NAN, MASKED_ROWS_GIVE_ZERO } MaskedRows; // rows of only -infinity
Softmax t_softmax(Builder *b, Tensor x, Dims dims, MaskedRows masked);

//===- Matmul: TorchToLinalg/LinearAlgebra --------------------------------------------------===//

// As `torch.matmul`. The operands have one dtype, and the result has its compute dtype.
Tensor t_matmul(Builder *b, Tensor lhs, Tensor rhs);

#endif
