// Maps positions along batch, M, N and K to the loops of a linalg.generic.
#include "Target/Codegen/MatmulView.h"

#include <mlir-c/BuiltinAttributes.h>

MatmulView view_as_matmul(Emitter *e, MlirOperation contraction) {
  Builder *b = e->b;
  MatmulView v = {e, read_generic(b, contraction), .acc_type = element_of(result(contraction, 0))};
  v.c = read_contraction(b, &v.g);
  v.sum = block_sum_of(contraction).ptr ? read_generic(b, block_sum_of(contraction)) : v.g;
  for (int loop = 0; loop < v.g.loops; loop++) {
    PUSH(b, v.extents, loop_extent(e, &v.g, loop));
    PUSH(b, v.loops, ix_constant(e->a, 0));
  }
  v.batch = merged_extent(e, v.extents, v.c.batch);
  v.m = merged_extent(e, v.extents, v.c.m);
  v.n = v.extents.at[v.c.n];
  v.k = merged_extent(e, v.extents, v.c.k);
  return v;
}

void set_loops(MatmulView *v, Ints loops, const Index *position) {
  delinearize(v->e, position, v->extents, loops, v->loops);
}

Val matmul_operand(MatmulView *v, int position) {
  return element_at(v->e, v->g.operands.at[position],
                    operand_index(v->e, &v->g, position, v->loops));
}

MlirValue widened_operand(MatmulView *v, Val element) {
  MlirValue value = held_value(v->e, element);
  if (same_type(type_of(value), v->acc_type))
    return value;
  return s_cast(v->e->b, is_float(v->acc_type) ? "arith.extf" : "arith.extsi", value, v->acc_type);
}

static bool is_zero(MlirValue value) {
  MlirOperation op = definer(value);
  return op_is(op, "arith.constant") && mlirAttributeIsAFloat(get_attr(op, "value")) &&
         mlirFloatAttrGetValueDouble(get_attr(op, "value")) == 0;
}

static Indices loops_of_sum(MatmulView *v) {
  if (v->sum.op.ptr == v->g.op.ptr)
    return v->loops;
  return loops_touching(v->e, &v->sum, 0, operand_index(v->e, &v->g, 2, v->loops));
}

Indices matmul_result_index(MatmulView *v) {
  return operand_index(v->e, &v->sum, v->sum.inputs, loops_of_sum(v));
}

MlirValue add_block_sum(MatmulView *v, MlirValue block, MlirValue total) {
  Emitter *e = v->e;
  remember_element(e, result(v->g.op, 0), NULL, (Val){block});
  Scope *scope = emit_iteration(e, &v->sum, loops_of_sum(v), LITERAL(Vals, Val, {total}));
  return yielded_by(e, scope, v->sum.body).at[0].value;
}

Placed matmul_epilogue(MatmulView *v, MlirValue acc, MlirValue end) {
  Emitter *e = v->e;
  Indices at = matmul_result_index(v);
  MlirValue initial = element_at(e, v->sum.operands.at[v->sum.inputs], at).value;
  acc = broadcast_to(e->b, acc, e->lanes);
  if (!is_zero(initial))
    acc = s_add(e->b, broadcast_to(e->b, initial, e->lanes), acc);
  return emit_epilogue(e, result(v->sum.op, 0), at, (Val){acc}, end);
}
