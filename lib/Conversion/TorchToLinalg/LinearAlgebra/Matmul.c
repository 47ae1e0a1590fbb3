// Matrix products. The accumulator has the compute dtype, and a bias is added before rounding.
#include "Conversion/Lowering.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/Sparse.h"
#include "Support/Encoding.h"

// The matrices of `x` follow the loops `row` and `column`. Its batch dims of size 1 are dropped,
// so that the map is a plain projection.
static Access batched_access(Builder *b, Tensor x, Shape space, int row, int column) {
  int batch_rank = space.rank - 3;
  int skipped = batch_rank - (x.shape.rank - 2);
  Dims ones = 0;
  Ints loops = {0};
  for (int d = 0; d < x.shape.rank - 2; d++)
    if (size_is(x.shape.at[d], 1) && !size_is(space.at[skipped + d], 1))
      ones |= one_dim(d);
    else
      PUSH(b, loops, skipped + d);
  APPEND(b, loops, INTS(row, column));
  Shape shape = {0};
  for (int i = 0; i < loops.count; i++)
    shape_push(b, &shape, space.at[loops.at[i]]);
  return access_along(b, t_expand(b, t_reshape(b, x, shape_without(x.shape, ones)), shape), loops);
}

// Both operands have at least two dims.
static Tensor multiply_matrices(Builder *b, Tensor x, Tensor y) {
  int x_rank = x.shape.rank;
  int y_rank = y.shape.rank;
  Size inner = require_equal(b, x.shape.at[x_rank - 1], y.shape.at[y_rank - 2],
                             "the inner sizes of the product must match");
  Shape batch = broadcast_shapes(b, shape_only(x.shape, all_dims(x_rank - 2)),
                                 shape_only(y.shape, all_dims(y_rank - 2)));
  Shape shape = shape_join(b, batch, SHAPE(x.shape.at[x_rank - 2], y.shape.at[y_rank - 1]));
  if (y_rank == 2 && x_rank > 2)
    return t_reshape(b, multiply_matrices(b, t_flatten(b, x, 0, x_rank - 1), y), shape);

  Shape space = shape_join(b, shape, SHAPE(inner));
  int m = batch.rank;
  Access left = batched_access(b, x, space, m, m + 2);
  Access right = batched_access(b, y, space, m + 2, m + 1);
  if (batch.rank > 1 || left.tensor.shape.rank != right.tensor.shape.rank)
    return t_contract(b, space, left, right, shape);
  return build_named(b, batch.rank ? "linalg.batch_matmul" : "linalg.matmul",
                     VALUES(left.tensor.value, right.tensor.value),
                     t_full(b, shape, compute_dtype(x.dtype), 0), (Attrs){0});
}

// A vector is a row on the left and a column on the right, and that dim is dropped afterwards.
Tensor t_matmul(Builder *b, Tensor x, Tensor y) {
  require_rank(b, x, "each operand", 1, MAX_RANK);
  require_rank(b, y, "each operand", 1, MAX_RANK);
  require_same_dtype(b, x, y);
  require_dtype(b, x.dtype, NUMBERS);
  if (is_sparse(x.value) || is_sparse(y.value))
    return t_sparse_matmul(b, x, y);
  Tensor left = x.shape.rank == 1 ? t_unsqueeze(b, x, 0) : x;
  Tensor right = y.shape.rank == 1 ? t_unsqueeze(b, y, 1) : y;
  Tensor product = multiply_matrices(b, left, right);
  int rank = product.shape.rank;
  Dims added =
      (x.shape.rank == 1 ? one_dim(rank - 2) : 0) | (y.shape.rank == 1 ? one_dim(rank - 1) : 0);
  return t_reshape(b, product, shape_without(product.shape, added));
}

//===- The family ---------------------------------------------------------------------------===//

typedef struct {
  const char *ops;
  const char *left, *right, *addend;
  int left_rank, right_rank; // 0 for any
  bool transposes_right;
} Product;

static Tensor scale(Builder *b, const Args *a, Tensor x, const char *name) {
  Tensor factor = item_operand(b, arg_item(b, a, name));
  if (!is_given(factor) || number_is(factor, 1))
    return x;
  return t_mul(b, x, t_number(t_item(b, factor, x.dtype), x.dtype));
}

static Tensor read_factor(Builder *b, const Args *a, const char *name, int rank) {
  Tensor x = arg_maybe_sparse(b, a, name);
  if (rank)
    require_rank(b, x, format(b, "`%s`", name), rank, rank);
  return x;
}

static void drive_product(Builder *b, Args *a, const void *row) {
  const Product *p = row;
  Tensor x = read_factor(b, a, p->left, p->left_rank);
  Tensor y = read_factor(b, a, p->right, p->right_rank);
  if (p->left_rank == 3)
    require(b, x.shape.at[0], EQ, y.shape.at[0], "the batch sizes must match");
  if (p->transposes_right) {
    require_rank(b, y, "the weight", 1, 2);
    y = is_sparse(y.value) ? t_sparse_transpose(b, y) : t_transpose(b, y, 0, y.shape.rank - 1);
  }
  Tensor total = scale(b, a, t_matmul(b, x, y), "alpha");

  Tensor addend = p->addend ? arg_optional(b, a, p->addend) : (Tensor){0};
  if (is_given(addend)) {
    require_same_dtype(b, x, addend);
    addend = access_broadcast(b, t_widen(b, addend), total.shape).tensor;
    // With a beta of 0, even NaNs in the addend are ignored.
    if (!number_is(item_operand(b, arg_item(b, a, "beta")), 0))
      total = t_add(b, total, scale(b, a, addend, "beta"));
  }
  give(b, a, t_narrow(b, total, x.dtype));
}

static const Product rows[] = {
    {"aten.matmul", "self", "other"},
    {"aten.dot", "self", "tensor", NULL, 1, 1},
    {"aten.mv", "self", "vec", NULL, 2, 1},
    {"aten.mm", "self", "mat2", NULL, 2, 2},
    {"aten.bmm", "self", "mat2", NULL, 3, 3},
    {"aten.addmv", "mat", "vec", "self", 2, 1},
    {"aten._sparse_mm", "sparse", "dense", NULL, 2, 2},
    {"aten.addmm aten._sparse_addmm", "mat1", "mat2", "self", 2, 2},
    {"aten.baddbmm", "batch1", "batch2", "self", 3, 3},
    {"aten.linear", "input", "weight", "bias", .transposes_right = true},
};

const Family matmul_family = {"matrix products", TO_LINALG, ROWS(rows), drive_product};
