// Builds the generic of a SpMM, and finds its operands again in the generic's body.
#include "Transforms/Sparse/Spmm.h"
#include "Analysis/Generate.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Scalar.h"

#include <mlir-c/BuiltinTypes.h>

// The body's tensor.extract ops, in order.
enum { READS_BEGIN, READS_END, READS_COLUMN, READS_VALUE, READS_DENSE, READ_COUNT };

// The dense operand's element for the token of the result's element `at`.
static MlirValue read_dense(Builder *b, const Spmm *p, Values at, MlirValue feature) {
  if (p->result_layout == TOKENS_IN_PANELS)
    return read_at(b, p->dense, VALUES(at.at[0], feature, at.at[2]));
  MlirValue token = at.at[1 - feature_dim(p->result_layout)];
  if (p->dense_layout != TOKENS_IN_PANELS)
    return read_at(b, p->dense,
                   p->dense_layout == TOKENS_FIRST ? VALUES(token, feature)
                                                   : VALUES(feature, token));
  MlirValue width = s_index(b, shape_of(b, p->dense).at[2]);
  MlirValue panel = s_div(b, token, width);
  return read_at(b, p->dense, VALUES(panel, feature, s_rem(b, token, width)));
}

// Adds one row of a block to the accumulator. Padding gets a factor of 0, since 0 times NaN is not
// 0.
static MlirValue add_block_row(Builder *b, const Spmm *p, Values at, MlirValue block, MlirValue row,
                               MlirValue acc) {
  const Matrix *m = &p->matrix;
  MlirValue column = read_index(b, m->columns, block);
  MlirValue is_stored = s_bool(b, true);
  if (p->padding > 1) {
    is_stored = s_compare(b, LT, column, m->column_count);
    column = s_select(b, is_stored, column, s_index(b, 0));
  }
  MlirValue width = s_index(b, block_width(b, *m));
  MlirValue first = s_mul(b, column, width);
  Control inner = {.counter = s_index(b, 0), .carried = VALUES(acc)};
  if (block_width(b, *m) > 1)
    inner = begin_count(b, width, VALUES(acc));
  MlirType type = type_of(acc);
  MlirValue value =
      convert_float(b, read_at(b, m->values, VALUES(block, row, inner.counter)), type);
  MlirValue factor = convert_float(b, read_dense(b, p, at, s_add(b, first, inner.counter)), type);
  factor = s_select(b, is_stored, factor, s_float(b, type, 0));
  acc = s_fma(b, value, factor, inner.carried.at[0]);
  return inner.op.ptr ? end_control(b, &inner, VALUES(acc)).at[0] : acc;
}

MlirValue build_spmm(Builder *b, Spmm spmm, Values sizes, MlirType element) {
  Generator g = begin_generate(b, sizes, element);
  set_attr(g.op, ATTR_SPARSE,
           dense_i64_attr(b, INTS(spmm.dense_layout, spmm.result_layout, spmm.padding)));
  MlirValue feature = g.position.at[feature_dim(spmm.result_layout)];
  MlirValue height = s_index(b, block_height(b, spmm.matrix));
  MlirValue row = s_div(b, feature, height);
  MlirValue row_in_block = s_rem(b, feature, height);
  MlirValue begin = read_index(b, spmm.matrix.positions, row);
  MlirValue end = read_index(b, spmm.matrix.positions, s_add(b, row, s_index(b, 1)));
  MlirValue step = s_index(b, spmm.padding);
  Control blocks = begin_for(b, begin, end, step, VALUES(s_float(b, element, 0)));
  MlirValue acc = blocks.carried.at[0];
  if (spmm.padding > 1) {
    Control run = begin_count(b, step, blocks.carried);
    MlirValue block = s_add(b, blocks.counter, run.counter);
    acc = add_block_row(b, &spmm, g.position, block, row_in_block, run.carried.at[0]);
    acc = end_control(b, &run, VALUES(acc)).at[0];
  } else {
    acc = add_block_row(b, &spmm, g.position, blocks.counter, row_in_block, acc);
  }
  return end_generate(b, &g, end_control(b, &blocks, VALUES(acc)).at[0]);
}

bool is_spmm(MlirOperation op) {
  return op_is(op, "linalg.generic") && get_attr(op, ATTR_SPARSE).ptr;
}

static bool has_layout(Builder *b, MlirValue tensor, int64_t layout) {
  if (!is_float(type_of(tensor)) || layout < TOKENS_FIRST || layout > TOKENS_IN_PANELS)
    return false;
  return layout == TOKENS_IN_PANELS ? rank_of(tensor) == 3 && shape_of(b, tensor).at[2] > 0
                                    : rank_of(tensor) == 2;
}

static bool is_index_list(MlirValue tensor) {
  return rank_of(tensor) == 1 && mlirTypeIsAInteger(element_of(tensor));
}

static bool is_well_formed(Builder *b, const Spmm *p, MlirOperation op) {
  return result_count(op) == 1 && operand_count(op) == 1 && p->padding > 0 &&
         is_index_list(p->matrix.positions) && is_index_list(p->matrix.columns) &&
         has_layout(b, p->matrix.values, TOKENS_IN_PANELS) && block_height(b, p->matrix) > 0 &&
         has_layout(b, p->dense, p->dense_layout) &&
         has_layout(b, result(op, 0), p->result_layout) &&
         (p->result_layout != TOKENS_IN_PANELS || p->dense_layout == TOKENS_IN_PANELS);
}

Spmm read_spmm(Builder *b, MlirOperation op) {
  Ints hint = attr_ints(b, get_attr(op, ATTR_SPARSE));
  Ops reads = only_listed(b, ops_under(b, op), "tensor.extract");
  if (hint.count == 3 && reads.count == READ_COUNT) {
    Spmm spmm = {{.positions = operand(reads.at[READS_BEGIN], 0),
                  .columns = operand(reads.at[READS_COLUMN], 0),
                  .values = operand(reads.at[READS_VALUE], 0)},
                 operand(reads.at[READS_DENSE], 0),
                 (TokenLayout)hint.at[0],
                 (TokenLayout)hint.at[1],
                 hint.at[2]};
    if (is_well_formed(b, &spmm, op))
      return spmm;
  }
  fail(b, "'%s' is on an op that tallow-lower-sparse has not built", ATTR_SPARSE);
}
