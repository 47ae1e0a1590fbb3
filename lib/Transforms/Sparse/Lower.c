// tallow-lower-sparse: replaces each sparse tensor by the dense tensors that hold it.
//
// An argument becomes the arguments that PyTorch would build it from. A matmul with a dense matrix
// becomes the generic of Spmm.h, and any other op goes through upstream's sparsifier.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"
#include "Support/SparseEncoding.h"
#include "Transforms/Sparse/Spmm.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

// A matrix and its transpose, each compressed when it is first wanted and ahead of `source`. So
// that work is done once, and outside any loop that uses the matrix.
typedef struct {
  MlirOperation source;
  Matrix stored;
  Matrix compressed[2];
} Arrangements;

// What a sparse value stands for.
typedef struct {
  Arrangements *arrangements;
  bool is_transposed;
} Sparse;

typedef struct {
  Builder *b;
  Map values; // to their Sparse
  Map sizes;
} Lowerer;

static void define_sparse(Lowerer *l, MlirValue value, Sparse sparse) {
  Sparse *entry = NEW(l->b, Sparse, 1);
  *entry = sparse;
  map_put(l->b, &l->values, value.ptr, entry);
}

static void define_matrix(Lowerer *l, MlirOperation op, Matrix stored, bool is_transposed) {
  Arrangements *arrangements = NEW(l->b, Arrangements, 1);
  *arrangements = (Arrangements){op, stored};
  define_sparse(l, result(op, 0), (Sparse){arrangements, is_transposed});
}

static Sparse sparse_of(Lowerer *l, MlirValue value) {
  const Sparse *sparse = map_get(&l->values, value.ptr);
  if (!sparse)
    fail(l->b, "cannot compile a sparse tensor that is neither an argument nor assembled");
  return *sparse;
}

static Matrix compressed_of(Lowerer *l, MlirValue value, bool transposes) {
  Builder *b = l->b;
  Sparse sparse = sparse_of(l, value);
  Arrangements *all = sparse.arrangements;
  transposes ^= sparse.is_transposed;
  if (!all->compressed[transposes].values.ptr) {
    MlirLocation loc = b->loc;
    Cursor saved = move_before(b, all->source);
    all->compressed[transposes] =
        compressed_matrix(b, transposes ? transposed_matrix(b, all->stored) : all->stored);
    b->cursor = saved;
    b->loc = loc;
  }
  return all->compressed[transposes];
}

static Values matrix_sizes(Builder *b, Matrix m, bool is_transposed) {
  Values sizes = {NEW(b, MlirValue, 2), 2};
  sizes.at[is_transposed] = s_mul(b, m.row_count, s_index(b, block_height(b, m)));
  sizes.at[!is_transposed] = s_mul(b, m.column_count, s_index(b, block_width(b, m)));
  return sizes;
}

//===- Where sparse tensors come from ---------------------------------------------------------===//

static MlirValue length_of(Lowerer *l, MlirValue tensor, int dim) {
  return sizes_of(l->b, &l->sizes, tensor).at[dim];
}

// One row of a matrix with two rows if `dim` is 0, else one column of a matrix with two columns.
static MlirValue coordinate_list(Lowerer *l, MlirValue both, int dim, int which) {
  Builder *b = l->b;
  Generator g = begin_generate(b, VALUES(length_of(l, both, !dim)), element_of(both));
  MlirValue at[2];
  at[!dim] = g.position.at[0];
  at[dim] = s_index(b, which);
  return end_generate(b, &g, read_at(b, both, (Values){at, 2}));
}

// The values in blocks, which are transposed if the matrix is stored by columns.
static MlirValue blocked_values(Lowerer *l, MlirValue values, MlirValue count,
                                SparseFormat layout) {
  Builder *b = l->b;
  MlirValue height = s_index(b, layout.block_rows);
  MlirValue width = s_index(b, layout.block_columns);
  Values sizes = VALUES(count, height, width);
  if (rank_of(values) == 1) {
    MlirValue length = s_mul(b, count, s_mul(b, height, width));
    values = cast_to_type(b, values, sized_type(b, VALUES(length), element_of(values)));
    MlirType type = sized_type(b, sizes, element_of(values));
    values = reshape_vector(b, values, type, (Values){&count, !mlirShapedTypeHasStaticShape(type)});
  }
  return layout.by_columns ? transposed_blocks(b, values, count) : values;
}

// `m` has the lists as they were given, and `sizes` are those of the result of `op`.
static void define_from_lists(Lowerer *l, MlirOperation op, Matrix m, Values sizes,
                              const char *subject) {
  Builder *b = l->b;
  SparseFormat layout = read_format(b, type_of(result(op, 0)));
  MlirValue counts[2];
  MlirValue fit = s_bool(b, true);
  for (int dim = 0; dim < 2; dim++) {
    MlirValue block = s_index(b, dim ? layout.block_columns : layout.block_rows);
    counts[dim] = s_div(b, sizes.at[dim], block);
    fit = s_and(b, fit, s_compare(b, EQ, s_mul(b, counts[dim], block), sizes.at[dim]));
    fit = s_and(b, fit, s_compare(b, GE, sizes.at[dim], s_index(b, 0)));
  }
  m.row_count = counts[layout.by_columns];
  m.column_count = counts[!layout.by_columns];
  m.block_count = length_of(l, m.columns, 0);
  int64_t area = rank_of(m.values) == 1 ? layout.block_rows * layout.block_columns : 1;
  MlirValue wanted = s_mul(b, m.block_count, s_index(b, area));
  fit = s_and(b, fit, s_compare(b, EQ, length_of(l, m.values, 0), wanted));
  wanted = m.rows.ptr ? m.block_count : s_add(b, m.row_count, s_index(b, 1));
  fit = s_and(b, fit, s_compare(b, EQ, length_of(l, m.rows.ptr ? m.rows : m.positions, 0), wanted));
  const char *message = format(b, "the sizes of %s do not fit its indices and values", subject);
  int64_t known = 0;
  if (constant_int(fit, &known) && !known)
    fail(b, "%s", message);
  build_assert(b, fit, message);
  m.values = blocked_values(l, m.values, m.block_count, layout);
  define_matrix(l, op, checked_matrix(b, m, subject), layout.by_columns);
}

// COO's two positions could leave some entries out, which no PyTorch tensor does.
static MlirValue all_rows(Lowerer *l, MlirValue rows, MlirValue positions) {
  Builder *b = l->b;
  MlirValue count = length_of(l, rows, 0);
  if (shape_of(b, positions).at[0] != 2)
    fail(b, "a sparse tensor in the layout COO must have 2 positions");
  Generator g = begin_generator(b, VALUES(count), element_of(rows), VALUES(rows), &INTS(0));
  for (int end = 0; end < 2; end++) {
    MlirValue position = read_index(b, positions, s_index(b, end));
    build_assert(b, s_compare(b, EQ, position, end ? count : s_index(b, 0)),
                 "a sparse tensor has positions that do not span its values");
  }
  return end_generate(b, &g, g.in.at[0]);
}

static void lower_assemble(Lowerer *l, MlirOperation op) {
  Builder *b = l->b;
  Values lists = operands_of(b, op);
  bool is_coo = read_format(b, type_of(result(op, 0))).is_coo;
  bool is_interleaved = is_coo && lists.count == 3;
  for (int i = 0; i < lists.count; i++)
    if (lists.count != 3 + (is_coo && !is_interleaved) || is_sparse(lists.at[i]) ||
        rank_of(lists.at[i]) != 1 + (is_interleaved && i == 1))
      fail(b, "the indices and the values of a sparse tensor must be vectors");
  Matrix m = {.columns = lists.at[lists.count - 2], .values = lists.at[lists.count - 1]};
  if (is_interleaved)
    m.columns = coordinate_list(l, lists.at[1], 1, 1);
  if (is_coo)
    m.rows = all_rows(l, is_interleaved ? coordinate_list(l, lists.at[1], 1, 0) : lists.at[1],
                      lists.at[0]);
  else
    m.positions = lists.at[0];
  define_from_lists(l, op, m, sizes_of(b, &l->sizes, result(op, 0)), "a sparse tensor");
}

typedef struct {
  MlirBlock body;
  Attributes dictionaries; // of the function's arguments
  const char *name;
} Parameters;

static MlirValue add_parameter(Builder *b, Parameters *p, const char *part, MlirType type) {
  MlirAttribute name = string_attr(b, format(b, "%s.%s", p->name, part));
  PUSH(b, p->dictionaries, dictionary_attr(b, ATTRS({ATTR_NAME, name})));
  return mlirBlockInsertArgument(p->body, p->dictionaries.count - 1, type, b->loc);
}

static MlirType index_list(Builder *b, Ints shape, int bits) {
  return tensor_type(shape, int_type(b, bits ? bits : 64));
}

// A cast from nothing stands in for the argument, until its users are gone.
static void split_argument(Lowerer *l, MlirValue argument, Parameters *p) {
  Builder *b = l->b;
  SparseFormat layout = read_format(b, type_of(argument));
  Ints shape = shape_of(b, argument);
  MlirOperation stand_in = build_op(
      b, (OpSpec){"builtin.unrealized_conversion_cast", .results = TYPES(type_of(argument))});
  mlirValueReplaceAllUsesOfWith(argument, result(stand_in, 0));
  Cursor after = move_before(b, stand_in);
  Matrix m = {0};
  if (layout.is_coo) {
    MlirValue both =
        add_parameter(b, p, "indices", index_list(b, INTS(2, DYNAMIC), layout.coordinate_bits));
    m.rows = coordinate_list(l, both, 0, layout.by_columns);
    m.columns = coordinate_list(l, both, 0, !layout.by_columns);
  } else {
    m.positions = add_parameter(b, p, layout.by_columns ? "ccol_indices" : "crow_indices",
                                index_list(b, INTS(DYNAMIC), layout.position_bits));
    m.columns = add_parameter(b, p, layout.by_columns ? "row_indices" : "col_indices",
                              index_list(b, INTS(DYNAMIC), layout.coordinate_bits));
  }
  Ints blocks = INTS(DYNAMIC, layout.block_rows, layout.block_columns);
  blocks.count = layout.block_rows * layout.block_columns > 1 ? 3 : 1;
  m.values = add_parameter(b, p, "values", tensor_type(blocks, element_of(argument)));
  Values sizes = {0};
  for (int dim = 0; dim < 2; dim++)
    PUSH(b, sizes,
         shape.at[dim] == DYNAMIC ? add_parameter(b, p, dim ? "columns" : "rows", index_type(b))
                                  : s_index(b, shape.at[dim]));
  define_from_lists(l, stand_in, m, sizes, format(b, "the sparse argument '%s'", p->name));
  b->cursor = after;
}

static void split_arguments(Lowerer *l, MlirOperation function) {
  Builder *b = l->b;
  Parameters p = {body_of(function)};
  Values arguments = arguments_of(b, p.body);
  MlirAttribute old = get_attr(function, "arg_attrs");
  move_to_start(b, p.body);
  for (int i = 0; i < arguments.count; i++) {
    if (!is_sparse(arguments.at[i])) {
      PUSH(b, p.dictionaries,
           old.ptr ? mlirArrayAttrGetElement(old, i) : dictionary_attr(b, (Attrs){0}));
      continue;
    }
    MlirAttribute name = get_signature_attr(function, "arg_attrs", i, ATTR_NAME);
    p.name = name.ptr && mlirAttributeIsAString(name) ? attr_string(name) : format(b, "arg%d", i);
    b->loc = mlirValueGetLocation(arguments.at[i]);
    split_argument(l, arguments.at[i], &p);
    mlirBlockEraseArgument(p.body, (unsigned)p.dictionaries.count);
  }
  set_attr(function, "arg_attrs", array_attr(b, p.dictionaries));
  update_function_type(b, function);
}

//===- What is done with them -----------------------------------------------------------------===//

static void lower_conversion(Lowerer *l, MlirOperation op) {
  Sparse sparse = sparse_of(l, operand(op, 0));
  MlirType element = element_of(result(op, 0));
  if (same_type(element, element_of(operand(op, 0))))
    define_sparse(l, result(op, 0), sparse);
  else
    define_matrix(l, op, converted_matrix(l->b, sparse.arrangements->stored, element),
                  sparse.is_transposed);
}

static void lower_dim(Lowerer *l, MlirOperation op) {
  Sparse sparse = sparse_of(l, operand(op, 0));
  Values sizes = matrix_sizes(l->b, sparse.arrangements->stored, sparse.is_transposed);
  MlirValue is_first = s_compare(l->b, EQ, operand(op, 1), s_index(l->b, 0));
  mlirValueReplaceAllUsesOfWith(result(op, 0), s_select(l->b, is_first, sizes.at[0], sizes.at[1]));
}

static bool lower_transposition(Lowerer *l, const Generic *g) {
  MlirValue yielded = operand(mlirBlockGetTerminator(g->body), 0);
  if (!only_copies(g) || g->operands.count != 2 || !is_sparse(g->operands.at[0]) || g->loops != 2 ||
      !same_value(yielded, mlirBlockGetArgument(g->body, 0)) || dim_with(g, 0, 0) < 0 ||
      dim_with(g, 0, 1) < 0)
    return false;
  Sparse sparse = sparse_of(l, g->operands.at[0]);
  sparse.is_transposed ^= loop_at(g, 0, 0) != loop_at(g, 1, 0);
  define_sparse(l, result(g->op, 0), sparse);
  return true;
}

static bool lower_matmul(Lowerer *l, const Generic *g) {
  Builder *b = l->b;
  if (!multiplies_and_adds(g) || g->loops != 3 || g->reductions != 1 ||
      is_sparse(g->operands.at[0]) == is_sparse(g->operands.at[1]))
    return false;
  int sparse = is_sparse(g->operands.at[1]);
  int k = g->is_reduction[1] + (2 * g->is_reduction[2]);
  int k_dim = dim_with(g, sparse, k);
  int row = k_dim < 0 ? -1 : loop_at(g, sparse, !k_dim);
  int token = 3 - k - row; // the one loop that is left
  MlirValue dense = g->operands.at[!sparse];
  MlirValue initial = g->operands.at[2];
  if (row < 0 || row == k || rank_of(dense) != 2 || rank_of(initial) != 2 ||
      dim_with(g, !sparse, k) < 0 || dim_with(g, !sparse, token) < 0)
    return false;

  Spmm spmm = {compressed_of(l, g->operands.at[sparse], k_dim == 0), dense,
               dim_with(g, !sparse, token) ? TOKENS_LAST : TOKENS_FIRST,
               dim_with(g, 2, token) ? TOKENS_LAST : TOKENS_FIRST, .padding = 1};
  Values sizes = matrix_sizes(b, spmm.matrix, dim_with(g, 2, row));
  sizes.at[dim_with(g, 2, token)] = length_of(l, dense, dim_with(g, !sparse, token));
  MlirValue terms = build_spmm(b, spmm, sizes, element_of(initial));
  Generator sum = begin_generator(b, sizes, element_of(initial), VALUES(initial, terms),
                                  (Ints[]){INTS(0, 1), INTS(0, 1)});
  MlirValue acc = end_generate(b, &sum, s_add(b, sum.in.at[0], sum.in.at[1]));
  mlirValueReplaceAllUsesOfWith(result(g->op, 0), cast_to_type(b, acc, type_of(initial)));
  return true;
}

static bool lower_generic(Lowerer *l, MlirOperation op) {
  Builder *b = l->b;
  Generic g = read_generic(b, op);
  if (result_count(op) != 1)
    return false;
  if (is_sparse(result(op, 0)))
    return lower_transposition(l, &g);
  if (lower_matmul(l, &g))
    return true;
  // The sparsifier needs one order of the loops to suit all operands.
  Matrix *matrices = NEW(b, Matrix, g.operands.count);
  for (int i = 0; i < g.inputs; i++)
    if (is_sparse(g.operands.at[i]))
      matrices[i] = compressed_of(l, g.operands.at[i], loop_at(&g, i, 0) > loop_at(&g, i, 1));
  mlirValueReplaceAllUsesOfWith(result(op, 0), sparsify_generic(b, op, matrices));
  return true;
}

static void lower_op(Lowerer *l, MlirOperation op) {
  Builder *b = l->b;
  bool takes_sparse = any_value(operands_of(b, op), is_sparse);
  bool gives_sparse = any_value(results_of(b, op), is_sparse);
  if (op_is(op, "sparse_tensor.assemble"))
    lower_assemble(l, op);
  else if (is_listed(op, "sparse_tensor.convert tensor.cast") && takes_sparse && gives_sparse)
    lower_conversion(l, op);
  else if (op_is(op, "tensor.dim"))
    lower_dim(l, op);
  else if (op_is(op, "tensor.empty")) // the destination of a transposition
    read_format(b, type_of(result(op, 0)));
  else if (!op_is(op, "linalg.generic") || !lower_generic(l, op))
    fail(b, "cannot compile '%s' with a sparse %s", op_name(op),
         gives_sparse ? "result" : "operand");
}

static void lower_function(Builder *b, MlirOperation function) {
  Lowerer l = {b};
  Ops ops = ops_under(b, function);
  Ops lowered = {0};
  for (int i = 0; i < ops.count; i++)
    if (any_value(operands_of(b, ops.at[i]), is_sparse) ||
        any_value(results_of(b, ops.at[i]), is_sparse))
      PUSH(b, lowered, ops.at[i]);
  bool has_arguments = any_value(arguments_of(b, body_of(function)), is_sparse);
  if (has_arguments)
    split_arguments(&l, function);
  for (int i = 0; i < lowered.count; i++) {
    move_before(b, lowered.at[i]);
    lower_op(&l, lowered.at[i]);
  }
  if (has_arguments || lowered.count)
    erase_unused_ops(b, function);
}

const PassInfo lower_sparse_pass = {
    "tallow-lower-sparse", .summary = "Replace sparse tensors by their indices and values",
    .for_each = host_functions, .apply = lower_function, .needs_module = true};
