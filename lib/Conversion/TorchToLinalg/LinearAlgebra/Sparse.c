// Ops that build sparse matrices or take them. They become sparse_tensor.assemble, and linalg ops
// whose operands have an encoding.
#include "Conversion/TorchToLinalg/LinearAlgebra/Sparse.h"
#include "Support/SparseEncoding.h"

// PyTorch's codes, which `layout` operands hold.
typedef enum { STRIDED, COO, CSR, MKLDNN, CSC, BSR, BSC } TorchLayout;

Tensor arg_maybe_sparse(Builder *b, const Args *a, const char *name) {
  Item item = arg_item(b, a, name);
  return item.kind == ITEM_SPARSE ? item.tensor : arg_tensor(b, a, name);
}

static Tensor subject(Builder *b, const Args *a) { return arg_maybe_sparse(b, a, "self|a"); }

//===- Building -------------------------------------------------------------------------------===//

static Tensor index_operand(Builder *b, const Args *a, const char *name, int rank) {
  Tensor indices = arg_tensor(b, a, name);
  require_rank(b, indices, "the indices of a sparse matrix", rank, rank);
  if (indices.dtype != DTYPE_I32 && indices.dtype != DTYPE_I64)
    fail(b, "the indices must be int32 or int64, not %s", dtype_name(indices.dtype));
  return indices;
}

static Tensor assemble(Builder *b, const Args *a, Values lists, Tensor values,
                       SparseFormat format) {
  Shape shape = arg_shape(b, a, "size");
  if (shape.rank != 2 || !is_fixed(shape.at[0]) || !is_fixed(shape.at[1]))
    fail(b, "a sparse tensor must be built as a matrix of a static size, not %s",
         shape_text(b, shape));
  if (shape.at[0].constant % format.block_rows || shape.at[1].constant % format.block_columns)
    fail(b, "the blocks of a sparse matrix must divide its size");
  values = t_cast(b, t_ravel(b, values), arg_dtype(b, a, "dtype", values.dtype));
  PUSH(b, lists, values.value);
  MlirType type = sparse_type(b, static_sizes(b, shape), dtype_type(b, values.dtype), format);
  return (Tensor){build_value(b, "sparse_tensor.assemble", type, lists), values.dtype, shape};
}

static Tensor build_compressed(Builder *b, const Args *a) {
  int64_t layout = a->variant ? a->variant : arg_int(b, a, "layout");
  bool has_blocks = layout == BSR || layout == BSC;
  if (!has_blocks && layout != CSR && layout != CSC)
    fail(b, "the layout must be CSR, CSC, BSR or BSC");
  Tensor positions = index_operand(b, a, "compressed_indices|crow_indices|ccol_indices", 1);
  Tensor coordinates = index_operand(b, a, "plain_indices|col_indices|row_indices", 1);
  Tensor values = arg_tensor(b, a, "values");
  require_rank(b, values, "the values of a sparse matrix", has_blocks ? 3 : 1, has_blocks ? 3 : 1);
  Ints block = has_blocks ? static_sizes(b, values.shape) : INTS(0, 1, 1);
  if (block.at[1] < 1 || block.at[2] < 1)
    fail(b, "the size of a block must be positive, and known at compile time");
  SparseFormat format = {block.at[1], block.at[2], dtype_info(positions.dtype)->bits,
                         dtype_info(coordinates.dtype)->bits, layout == CSC || layout == BSC};
  return assemble(b, a, VALUES(positions.value, coordinates.value), values, format);
}

static Tensor build_coo(Builder *b, const Args *a) {
  Tensor indices = t_cast(b, index_operand(b, a, "indices", 2), DTYPE_I64);
  Tensor values = arg_tensor(b, a, "values");
  require_rank(b, values, "the values of a sparse matrix", 1, 1);
  require(b, indices.shape.at[0], EQ, fixed(2), "a sparse matrix must have two rows of indices");
  Values lists = {0};
  PUSH(b, lists, t_mul(b, t_iota(b, fixed(2)), t_int(b, values.shape.at[0])).value);
  for (int dim = 0; dim < 2; dim++)
    PUSH(b, lists, t_select(b, indices, 0, fixed(dim)).value);
  return assemble(b, a, lists, values,
                  (SparseFormat){1, 1, 64, 64, .is_coo = true,
                                 .is_uncoalesced = !arg_flag(b, a, "is_coalesced")});
}

//===- Sparse results -------------------------------------------------------------------------===//

Tensor t_sparse_transpose(Builder *b, Tensor x) {
  Tensor empty = t_empty(b, SHAPE(x.shape.at[1], x.shape.at[0]), x.dtype);
  SparseFormat format = transposed_format(read_format(b, type_of(x.value)));
  mlirValueSetType(empty.value,
                   sparse_type(b, shape_of(b, empty.value), element_of(x.value), format));
  Loops loops = begin_loops(b, empty.shape, ACCESSES(access_along(b, x, INTS(1, 0))),
                            ACCESSES(access_along(b, empty, INTS(0, 1))));
  return end_map(b, &loops, loops.in[0]);
}

static Tensor transpose_matrix(Builder *b, const Args *a) {
  return t_sparse_transpose(b, subject(b, a));
}

static Tensor transpose_dims(Builder *b, const Args *a) {
  bool swaps = arg_dim(b, a, "dim0", 2) != arg_dim(b, a, "dim1", 2);
  return swaps ? transpose_matrix(b, a) : subject(b, a);
}

static Tensor permute(Builder *b, const Args *a) {
  Ints dims = arg_ints(b, a, "dims");
  if (wrap_dims(b, dims, 2) != all_dims(2))
    fail(b, "`dims` must hold both dims of the matrix");
  return wrap_dim(b, dims.at[0], 2) ? transpose_matrix(b, a) : subject(b, a);
}

static Tensor convert(Builder *b, const Args *a) {
  Tensor x = subject(b, a);
  Dtype dtype = has_arg(b, a, "other") ? arg_maybe_sparse(b, a, "other").dtype
                                       : arg_dtype(b, a, "dtype", x.dtype);
  if (has_arg(b, a, "layout") && arg_int(b, a, "layout") == STRIDED)
    fail(b, "a sparse tensor becomes dense through to_dense()");
  if (dtype == x.dtype)
    return x;
  if (!is_sparse(x.value))
    return t_cast(b, x, dtype);
  require_dtype(b, x.dtype, FLOATS);
  require_dtype(b, dtype, FLOATS);
  MlirType type =
      sparse_type(b, shape_of(b, x.value), dtype_type(b, dtype), read_format(b, type_of(x.value)));
  return (Tensor){build_value(b, "sparse_tensor.convert", type, VALUES(x.value)), dtype, x.shape};
}

//===- Dense results --------------------------------------------------------------------------===//

Tensor t_sparse_matmul(Builder *b, Tensor x, Tensor y) {
  if (is_sparse(x.value) && is_sparse(y.value))
    fail(b, "the product of two sparse tensors is not supported: its result would be sparse");
  // The dense operand's other dims become one, and the sparse one's takes the place of K.
  bool is_lhs = is_sparse(x.value);
  Tensor matrix = is_lhs ? x : y;
  Tensor dense = is_lhs ? y : x;
  int last = dense.shape.rank - 1;
  int k_dim = is_lhs && last ? last - 1 : last;
  Size k = require_equal(b, matrix.shape.at[is_lhs], dense.shape.at[k_dim],
                         "the inner sizes of the product must match");
  if (last != 1)
    dense = t_move_dim(b, dense, k_dim, last);
  Shape others = shape_without(is_lhs ? y.shape : x.shape, one_dim(k_dim));
  Size tokens = shape_count(b, others);
  Size rows = matrix.shape.at[!is_lhs];
  if (is_lhs && last == 1)
    return t_contract(b, SHAPE(rows, tokens, k), access_along(b, matrix, INTS(0, 2)),
                      access_along(b, dense, INTS(2, 1)), SHAPE(rows, tokens));
  dense = t_reshape(b, dense, SHAPE(tokens, dense.shape.at[last]));
  Tensor output =
      t_contract(b, SHAPE(tokens, rows, k), access_along(b, dense, INTS(0, 2)),
                 access_along(b, matrix, is_lhs ? INTS(1, 2) : INTS(2, 1)), SHAPE(tokens, rows));
  return t_move_dim(b, t_reshape(b, output, shape_join(b, others, SHAPE(rows))), last, k_dim);
}

// Adds the elements of `x`, each times the number `factor`, to a dense tensor of its shape or of
// rank 0.
static Tensor accumulate(Builder *b, Tensor accumulator, Tensor x, Tensor factor) {
  MlirValue scale = t_item(b, factor, accumulator.dtype);
  Access output = access_along(b, accumulator, dims_list(b, all_dims(accumulator.shape.rank)));
  Loops loops = begin_loops(b, x.shape, ACCESSES(access_along(b, x, INTS(0, 1))), ACCESSES(output));
  MlirValue term = s_convert(b, loops.in[0], x.dtype, accumulator.dtype);
  term = number_is(factor, 1) ? term : s_mul(b, term, scale);
  return end_map(b, &loops, s_add(b, loops.out[0], term));
}

static Tensor to_dense(Builder *b, const Args *a) {
  Tensor x = subject(b, a);
  Dtype dtype = arg_dtype(b, a, "dtype", x.dtype);
  if (!is_sparse(x.value))
    return t_cast(b, x, dtype);
  Tensor zeros = t_full(b, x.shape, compute_dtype(x.dtype), 0);
  return t_cast(b, t_cast(b, accumulate(b, zeros, x, t_float(b, 1)), x.dtype), dtype);
}

// PyTorch takes the dense operand first.
static Tensor add_to_dense(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Tensor y = arg_maybe_sparse(b, a, "other");
  require_same_dtype(b, x, y);
  require_same_shape(b, x.shape, y.shape, "a sparse tensor does not broadcast");
  Tensor factor = arg_operand(b, a, "alpha");
  if (a->variant < 0)
    factor = t_number(s_neg(b, factor.value), factor.dtype);
  return t_narrow(b, accumulate(b, t_widen(b, x), y, factor), x.dtype);
}

// One loop takes all terms, so its accumulator is wide. The sparsifier cannot widen a complex
// number.
static Tensor sum(Builder *b, const Args *a) {
  Tensor x = subject(b, a);
  require_rank(b, x, "a sparse tensor", 2, 2);
  Dtype dtype = arg_dtype(b, a, "dtype", dtype_in(x.dtype, INTEGRAL) ? DTYPE_I64 : x.dtype);
  if (category_of(dtype) < category_of(x.dtype))
    fail(b, "cannot sum a sparse %s tensor in %s", dtype_name(x.dtype), dtype_name(dtype));
  Dtype wide = dtype_in(x.dtype, FLOATS) ? DTYPE_F64 : promote_types(x.dtype, DTYPE_I64);
  Tensor zero = t_full(b, (Shape){0}, wide, 0);
  return t_cast(b, accumulate(b, zero, x, t_float(b, 1)), dtype);
}

static void size(Builder *b, Args *a) {
  give_size(b, a, subject(b, a).shape.at[arg_dim(b, a, "dim", 2)]);
}

//===- Tables ---------------------------------------------------------------------------------===//

static const Lowering rows[] = {
    {"aten.sparse_compressed_tensor.comp_plain_value_size aten._sparse_compressed_tensor_unsafe",
     .lower = build_compressed},
    {"aten.sparse_csr_tensor.crow_col_value_size", .lower = build_compressed, .variant = CSR},
    {"aten.sparse_csc_tensor.ccol_row_value_size", .lower = build_compressed, .variant = CSC},
    {"aten.sparse_bsr_tensor.crow_col_value_size", .lower = build_compressed, .variant = BSR},
    {"aten.sparse_bsc_tensor.ccol_row_value_size", .lower = build_compressed, .variant = BSC},
    {"aten.sparse_coo_tensor.indices_size aten._sparse_coo_tensor_unsafe "
     "aten._sparse_coo_tensor_with_dims_and_tensors",
     .lower = build_coo},
    {"aten.coalesce aten._coalesce", .lower = subject}, // no op here can tell the difference
    {"aten.to_dense aten._to_dense", .lower = to_dense},
    {"aten._sparse_sum", .lower = sum},
};

const Family sparse_family = {"sparse matrices", .stages = TO_LINALG, ROWS(rows)};

// These ops have rows in other families too.
static const Lowering overloads[] = {
    {"aten.t aten.numpy_T aten.mT", .lower = transpose_matrix},
    {"aten.transpose.int", .lower = transpose_dims},
    {"aten.permute", .lower = permute},
    {"aten.alias aten.clone aten.detach aten.lift_fresh_copy", .lower = subject},
    {"aten._to_copy aten.to.dtype aten.to.dtype_layout aten.to.device aten.to.other aten.type_as",
     .lower = convert},
    {"aten.add.Tensor", .lower = add_to_dense, .variant = 1},
    {"aten.sub.Tensor", .lower = add_to_dense, .variant = -1},
    {"aten.sum", .lower = sum},
    {"aten.size.int aten.sym_size.int", .general = size},
};

const Family sparse_overload_family = {"sparse matrices", .stages = TO_LINALG, ROWS(overloads)};
