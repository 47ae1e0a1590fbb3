// The layouts of SpMMs. Tokens run along the lanes, so the dense operand and the result
// are cut into panels with a few tokens innermost. Between two SpMMs they stay that way.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Rules.h"
#include "Transforms/Sparse/Spmm.h"

enum {
  // On a CPU, a value is loaded once for this many bytes of tokens. With more, a panel outgrows the
  // cache. A narrower one is a multiple of the other number.
  PANEL_BYTES = 128,
  VECTOR_BYTES = 32,
  // Padding may make the rows this many times as long, on average.
  MAX_PADDING_GROWTH = 4,
};

// A static number of tokens is shared evenly among the panels, so that few lanes are idle.
static int64_t tokens_per_panel(const DataTiler *p, MlirValue accs, int64_t tokens) {
  int64_t lanes = p->subgroup ? p->subgroup : 8 * VECTOR_BYTES / bit_width(type_of(accs));
  int64_t most = p->subgroup ? lanes : lanes * PANEL_BYTES / VECTOR_BYTES;
  if (tokens < 1) // dynamic
    return most;
  while (lanes / 2 >= tokens)
    lanes /= 2;
  return ceil_div(ceil_div(tokens, ceil_div(tokens, most)), lanes) * lanes;
}

// The tensor under the most static type that its sizes allow, whatever type it was declared with.
static MlirValue refined(DataTiler *p, MlirValue tensor) {
  MlirType type = sized_type(p->b, sizes_of(p->b, &p->sizes, tensor), element_of(tensor));
  if (op_is(definer(tensor), "tensor.cast") &&
      same_type(type_of(operand(definer(tensor), 0)), type))
    return operand(definer(tensor), 0);
  return cast_to_type(p->b, tensor, type);
}

static void replace_tensor(Builder *b, MlirValue old, MlirValue tensor) {
  mlirValueReplaceAllUsesOfWith(old, cast_to_type(b, tensor, type_of(old)));
}

static Spmm counted_spmm(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  Spmm spmm = read_spmm(b, op);
  Matrix *m = &spmm.matrix;
  MlirValue features = sizes_of(b, &p->sizes, spmm.dense).at[feature_dim(spmm.dense_layout)];
  m->column_count = s_div(b, features, s_index(b, block_width(b, *m)));
  m->row_count = s_sub(b, sizes_of(b, &p->sizes, m->positions).at[0], s_index(b, 1));
  m->block_count = sizes_of(b, &p->sizes, m->columns).at[0];
  return spmm;
}

static bool has_panels(Builder *b, MlirOperation op) {
  return is_spmm(op) && read_spmm(b, op).dense_layout == TOKENS_IN_PANELS;
}

int unpanelled_feature_dim(Builder *b, MlirOperation op) {
  bool packs = op_is(op, "linalg.pack");
  if (!packs && !op_is(op, "linalg.unpack"))
    return -1;
  Ints tiled = attr_ints(b, get_attr(op, "inner_dims_pos"));
  Ints order = attr_ints(b, get_attr(op, "outer_dims_perm"));
  bool is_panels = rank_of(packs ? operand(op, 0) : result(op, 0)) == 2 && tiled.count == 1 &&
                   order.count == 2 && order.at[0] == tiled.at[0];
  return is_panels ? (int)order.at[1] : -1;
}

// A linalg.pack or unpack between a matrix with its features in `features` and its panels.
static MlirValue convert_panels(Builder *b, MlirValue source, Values sizes, int features,
                                int64_t width) {
  Values operands = VALUES(source, build_empty(b, sizes, element_of(source)));
  OpSpec spec = {"linalg.unpack", operands, TYPES(type_of(operands.at[1]))};
  PUSH(b, spec.attrs, (Attr){"outer_dims_perm", dense_i64_attr(b, INTS(!features, features))});
  PUSH(b, spec.attrs, (Attr){"inner_dims_pos", dense_i64_attr(b, INTS(!features))});
  PUSH(b, spec.attrs, (Attr){"static_inner_tiles", dense_i64_attr(b, INTS(width))});
  if (sizes.count == 3) {
    spec.name = "linalg.pack";
    PUSH(b, spec.operands, s_float(b, element_of(source), 0));
    APPEND(b, spec.segments, INTS(1, 1, 1, 0));
  }
  return result(build_op(b, spec), 0);
}

bool use_token_panels(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!is_spmm(op) || has_panels(b, op) || is_half(type_of(result(op, 0))) ||
      element_count(b, result(op, 0)) == 0)
    return false;
  Spmm spmm = counted_spmm(p, op);
  int dense_dim = feature_dim(spmm.dense_layout);
  int result_dim = feature_dim(spmm.result_layout);
  MlirValue dense = refined(p, spmm.dense);
  Values sizes = sizes_of(b, &p->sizes, dense);
  int64_t width = tokens_per_panel(p, result(op, 0), shape_of(b, dense).at[!dense_dim]);
  MlirValue lanes = s_index(b, width);
  MlirValue count = s_div(b, s_add(b, sizes.at[!dense_dim], s_index(b, width - 1)), lanes);
  spmm.dense =
      convert_panels(b, dense, VALUES(count, sizes.at[dense_dim], lanes), dense_dim, width);
  spmm.dense_layout = spmm.result_layout = TOKENS_IN_PANELS;

  MlirValue plain[2];
  plain[result_dim] = sizes_of(b, &p->sizes, result(op, 0)).at[result_dim];
  plain[!result_dim] = sizes.at[!dense_dim];
  MlirValue panels =
      build_spmm(b, spmm, VALUES(count, plain[result_dim], lanes), element_of(result(op, 0)));
  replace_tensor(b, result(op, 0),
                 convert_panels(b, panels, (Values){plain, 2}, result_dim, width));
  return true;
}

// The kernel holds its accumulators in the first-level cache, so it can unpack them as it stores
// them.
bool tile_spmm(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!has_panels(b, op) || strategy_of(op) || read_spmm(b, op).padding > 1)
    return false;
  Spmm spmm = counted_spmm(p, op);
  MlirValue old = result(op, 0);
  Ops users = users_of(b, old);
  if (users.count == 1 && op_is(users.at[0], "linalg.unpack") &&
      unpanelled_feature_dim(b, users.at[0]) >= 0) {
    spmm.result_layout = unpanelled_feature_dim(b, users.at[0]) ? TOKENS_FIRST : TOKENS_LAST;
    old = result(users.at[0], 0);
    move_before(b, users.at[0]);
  }
  // Otherwise each value of 16 bits would be converted again for every panel.
  if (is_constant(&p->constant_ops, spmm.matrix.values))
    spmm.matrix = converted_matrix(b, spmm.matrix, element_of(old));
  MlirValue tiled = build_spmm(b, spmm, sizes_of(b, &p->sizes, old), element_of(old));
  set_strategy(b, definer(tiled), PACKED_SPMM);
  replace_tensor(b, old, tiled);
  return true;
}

// A subgroup has one row and neighbouring tokens. In a padded row it takes its blocks in aligned
// runs of a fixed length, which unroll. The padding is made at load, so only weights get it.
bool pad_sparse_rows(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!has_panels(b, op) || read_spmm(b, op).padding > 1)
    return false;
  Spmm spmm = counted_spmm(p, op);
  Matrix m = spmm.matrix;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t blocks = 0;
  if (!is_constant(&p->constant_ops, m.positions) || !is_constant(&p->constant_ops, m.columns) ||
      !is_constant(&p->constant_ops, m.values) || !constant_int(m.row_count, &rows) ||
      !constant_int(m.column_count, &columns) || !constant_int(m.block_count, &blocks) ||
      p->subgroup == 1 || columns < p->subgroup || blocks == 0 ||
      blocks * MAX_PADDING_GROWTH < rows * p->subgroup)
    return false;
  spmm.padding = p->subgroup;
  spmm.matrix = padded_matrix(b, m, spmm.padding);
  MlirValue old = result(op, 0);
  replace_tensor(b, old, build_spmm(b, spmm, sizes_of(b, &p->sizes, old), element_of(old)));
  return true;
}
