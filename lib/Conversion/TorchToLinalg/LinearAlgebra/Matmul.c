// Matmuls. The accumulator has the compute dtype, and a bias is added before rounding.
#include "Conversion/Lowering.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/Sparse.h"
#include "Support/SparseEncoding.h"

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
  Size k = require_equal(b, x.shape.at[x_rank - 1], y.shape.at[y_rank - 2],
                         "the inner sizes of the product must match");
  Shape batch =
      broadcast_shapes(b, shape_head(x.shape, x_rank - 2), shape_head(y.shape, y_rank - 2));
  Shape shape = shape_join(b, batch, SHAPE(x.shape.at[x_rank - 2], y.shape.at[y_rank - 1]));
  if (y_rank == 2 && x_rank > 2)
    return t_reshape(b, multiply_matrices(b, t_flatten(b, x, 0, x_rank - 1), y), shape);

  Shape space = shape_join(b, shape, SHAPE(k));
  int m = batch.rank;
  Access lhs = batched_access(b, x, space, m, m + 2);
  Access rhs = batched_access(b, y, space, m + 2, m + 1);
  if (batch.rank > 1 || lhs.tensor.shape.rank != rhs.tensor.shape.rank)
    return t_contract(b, space, lhs, rhs, shape);
  return build_named(b, batch.rank ? "linalg.batch_matmul" : "linalg.matmul",
                     VALUES(lhs.tensor.value, rhs.tensor.value),
                     t_full(b, shape, compute_dtype(x.dtype), 0), (Attrs){0});
}

// Four real matmuls, which run in tiles.
static Tensor multiply_complex(Builder *b, Tensor x, Tensor y) {
  static const char *const parts[] = {"aten.real", "aten.imag"};
  Tensor products[2][2];
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < 2; j++) {
      Tensor lhs = t_apply(b, parts[i], TENSORS(x));
      products[i][j] = multiply_matrices(b, lhs, t_apply(b, parts[j], TENSORS(y)));
    }
  Tensor real = t_sub(b, products[0][0], products[1][1]);
  return t_apply(b, "aten.complex", TENSORS(real, t_add(b, products[0][1], products[1][0])));
}

// A vector is a row as the lhs and a column as the rhs, and that dim is dropped afterwards.
Tensor t_matmul(Builder *b, Tensor lhs, Tensor rhs) {
  require_rank(b, lhs, "each operand", 1, MAX_RANK);
  require_rank(b, rhs, "each operand", 1, MAX_RANK);
  require_same_dtype(b, lhs, rhs);
  require_dtype(b, lhs.dtype, NUMBERS);
  if (is_sparse(lhs.value) || is_sparse(rhs.value))
    return t_sparse_matmul(b, lhs, rhs);
  if (is_float8(lhs.dtype)) {
    lhs = t_widen(b, lhs);
    rhs = t_widen(b, rhs);
  }
  Tensor rows = lhs.shape.rank == 1 ? t_unsqueeze(b, lhs, 0) : lhs;
  Tensor columns = rhs.shape.rank == 1 ? t_unsqueeze(b, rhs, 1) : rhs;
  Tensor output =
      (dtype_in(lhs.dtype, COMPLEXES) ? multiply_complex : multiply_matrices)(b, rows, columns);
  int rank = output.shape.rank;
  Dims added =
      (lhs.shape.rank == 1 ? one_dim(rank - 2) : 0) | (rhs.shape.rank == 1 ? one_dim(rank - 1) : 0);
  return t_reshape(b, output, shape_without(output.shape, added));
}

//===- The family ---------------------------------------------------------------------------===//

typedef struct {
  const char *ops;
  const char *lhs, *rhs, *addend;
  int lhs_rank, rhs_rank; // 0 for any
  bool transposes_rhs;
} MatmulOp;

static Tensor scale(Builder *b, Tensor x, Tensor factor) {
  if (!is_given(factor) || number_is(factor, 1))
    return x;
  return t_mul(b, x, t_number(t_item(b, factor, x.dtype), x.dtype));
}

static Tensor read_matrix(Builder *b, const Args *a, const char *name, int rank) {
  Tensor x = arg_maybe_sparse(b, a, name);
  if (rank)
    require_rank(b, x, format(b, "`%s`", name), rank, rank);
  return x;
}

static void drive_matmul(Builder *b, Args *a, const void *row) {
  const MatmulOp *op = row;
  Tensor x = read_matrix(b, a, op->lhs, op->lhs_rank);
  Tensor y = read_matrix(b, a, op->rhs, op->rhs_rank);
  if (op->lhs_rank == 3)
    require(b, x.shape.at[0], EQ, y.shape.at[0], "the batch sizes must match");
  if (op->transposes_rhs) {
    require_rank(b, y, "the weight", 1, 2);
    y = is_sparse(y.value) ? t_sparse_transpose(b, y) : t_transpose(b, y, 0, y.shape.rank - 1);
  }
  Tensor accumulator = t_matmul(b, x, y);
  accumulator = scale(b, accumulator, item_operand(b, arg_item(b, a, "alpha")));

  Tensor addend = op->addend ? arg_optional(b, a, op->addend) : (Tensor){0};
  if (is_given(addend)) {
    require_same_dtype(b, x, addend);
    addend = access_broadcast(b, t_widen(b, addend), accumulator.shape).tensor;
    Tensor asked = item_operand(b, arg_item(b, a, "beta"));
    Tensor beta = asked;
    // With nothing to sum PyTorch rounds beta, which matters in a dtype as coarse as this.
    if (is_given(beta) && is_float8(x.dtype) && size_is(x.shape.at[x.shape.rank - 1], 0))
      beta = t_number(s_widen(b, t_item(b, beta, x.dtype), x.dtype), DTYPE_F32);
    // With a beta of 0, even NaNs in the addend are ignored.
    if (is_given(asked) && !constant_float(asked.value, &(double){0})) {
      Tensor zero = t_full(b, (Shape){0}, addend.dtype, 0);
      addend = t_where(b, t_number(t_item(b, asked, DTYPE_BOOL), DTYPE_BOOL), addend, zero);
    }
    if (!number_is(asked, 0))
      accumulator = t_add(b, accumulator, scale(b, addend, beta));
  }
  give(b, a, t_narrow(b, accumulator, x.dtype));
}

static const MatmulOp rows[] = {
    {"aten.matmul", .lhs = "self", .rhs = "other"},
    {"aten.dot", .lhs = "self", .rhs = "tensor", .lhs_rank = 1, .rhs_rank = 1},
    {"aten.mv", .lhs = "self", .rhs = "vec", .lhs_rank = 2, .rhs_rank = 1},
    {"aten.mm", .lhs = "self", .rhs = "mat2", .lhs_rank = 2, .rhs_rank = 2},
    {"aten.bmm", .lhs = "self", .rhs = "mat2", .lhs_rank = 3, .rhs_rank = 3},
    {"aten.addmv", .lhs = "mat", .rhs = "vec", .addend = "self", .lhs_rank = 2, .rhs_rank = 1},
    {"aten._sparse_mm", .lhs = "sparse", .rhs = "dense", .lhs_rank = 2, .rhs_rank = 2},
    {"aten.addmm aten._sparse_addmm", .lhs = "mat1", .rhs = "mat2", .addend = "self", .lhs_rank = 2,
     .rhs_rank = 2},
    {"aten.baddbmm", .lhs = "batch1", .rhs = "batch2", .addend = "self", .lhs_rank = 3,
     .rhs_rank = 3},
    {"aten.linear", .lhs = "input", .rhs = "weight", .addend = "bias", .transposes_rhs = true},
};

const Family matmul_family = {"matmuls", .stages = TO_LINALG, ROWS(rows), .drive = drive_matmul};
