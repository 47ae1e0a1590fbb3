// Emits the scalar ops of a region across the current lanes.
#include "Support/Half.h"
#include "Target/Codegen/Emitter.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

static Val operand_val(Emitter *e, MlirOperation op, int position) {
  return look_up(e, e->scope, operand(op, position));
}

static MlirValue exact_operand(Emitter *e, MlirOperation op, int position) {
  return exact_value(e, operand_val(e, op, position), type_of(operand(op, position)));
}

static Values with_equal_lanes(Builder *b, Values values) {
  int lanes = 1;
  for (int i = 0; i < values.count; i++)
    lanes = lanes > lanes_of(values.at[i]) ? lanes : lanes_of(values.at[i]);
  for (int i = 0; i < values.count; i++)
    values.at[i] = broadcast_to(b, values.at[i], lanes);
  return values;
}

static void rebuild(Emitter *e, MlirOperation op, Values operands) {
  operands = with_equal_lanes(e->b, operands);
  int lanes = operands.count ? lanes_of(operands.at[0]) : 1;
  Types types = {0};
  for (int i = 0; i < result_count(op); i++)
    PUSH(e->b, types, with_lanes(held_type(e, type_of(result(op, i))), lanes));
  MlirOperation copy = build_like(e->b, op, operands, types);
  for (int i = 0; i < result_count(op); i++) {
    MlirType type = type_of(result(op, i));
    bind_val(e, result(op, i),
             (Val){is_half(type) ? round_to_half(e->b, result(copy, i), type) : result(copy, i)});
  }
}

static void emit_plain(Emitter *e, MlirOperation op) {
  Values operands = {0};
  for (int i = 0; i < operand_count(op); i++)
    PUSH(e->b, operands, exact_operand(e, op, i));
  rebuild(e, op, operands);
}

static void emit_constant(Emitter *e, MlirOperation op) {
  MlirType type = type_of(result(op, 0));
  MlirType held = held_type(e, type);
  if (is_half(type))
    bind_val(e, result(op, 0),
             (Val){s_float(e->b, held, mlirFloatAttrGetValueDouble(get_attr(op, "value")))});
  else if (!mlirTypeIsAIndex(type)) // `look_up` reads those for itself
    emit_plain(e, op);
}

static void emit_loop_index(Emitter *e, MlirOperation op) {
  const Scope *scope = e->scope;
  while (scope->parent && !scope->loops.count)
    scope = scope->parent;
  bind_val(e, result(op, 0), integer_val(scope->loops.at[attr_int(get_attr(op, "dim"))]));
}

static void emit_extract(Emitter *e, MlirOperation op) {
  Indices at = indices_of(e, operands_from(e->b, op, 1));
  bool outside = e->has_unchecked_index;
  e->has_unchecked_index = e->outlives_checks;
  bind_val(e, result(op, 0), element_at(e, operand(op, 0), at));
  e->has_unchecked_index = outside;
}

static void emit_assert(Emitter *e, MlirOperation op) {
  MlirValue holds = exact_operand(e, op, 0);
  if (e->mask.ptr && lanes_of(holds) > 1)
    holds = s_select(e->b, e->mask, holds, s_int(e->b, type_of(holds), 1));
  build_assert(e->b, reduce_lanes(e->b, "and", holds), attr_string(get_attr(op, "msg")));
}

//===- Integers -------------------------------------------------------------------------------===//

// Integer arithmetic stays symbolic as long as some operand is, other than a constant.
static bool is_symbolic(Emitter *e, MlirOperation op) {
  const Index *x = operand_val(e, op, 0).index;
  const Index *y = operand_val(e, op, 1).index;
  return (x && y) || (x && ix_static(x) == DYNAMIC) || (y && ix_static(y) == DYNAMIC);
}

static void emit_ring_op(Emitter *e, MlirOperation op) {
  if (!is_symbolic(e, op)) {
    emit_plain(e, op);
    return;
  }
  const Index *x = index_of(e, operand(op, 0));
  const Index *y = index_of(e, operand(op, 1));
  bind_val(e, result(op, 0),
           integer_val(op_is(op, "arith.addi")   ? ix_add(e->a, x, y)
                       : op_is(op, "arith.subi") ? ix_sub(e->a, x, y)
                                                 : ix_mul(e->a, x, y)));
}

// It is negative only in idle lanes.
static bool is_position(MlirValue value) {
  MlirOperation op = definer(value);
  return op_is(op, "arith.remsi") ? is_position(operand(op, 0)) : op_is(op, "linalg.index");
}

// An index expression's sign is that of its value only as long as nothing wraps, and a program's
// own arithmetic may. One of type index measures a tensor, so it does not.
static bool is_plain_division(Emitter *e, MlirOperation op) {
  const Index *x = operand_val(e, op, 0).index;
  const Index *y = operand_val(e, op, 1).index;
  return mlirTypeIsAIndex(type_of(result(op, 0))) && x && y &&
         (is_position(operand(op, 0)) || ix_is_natural(x)) && ix_is_natural(y) && !ix_varies(y) &&
         !op_is(op, "arith.ceildivsi") && !op_is(op, "arith.ceildivui");
}

static void emit_division(Emitter *e, MlirOperation op) {
  if (is_plain_division(e, op)) {
    bool is_remainder = op_is(op, "arith.remsi") || op_is(op, "arith.remui");
    const Index *x = index_of(e, operand(op, 0));
    const Index *y = index_of(e, operand(op, 1));
    bind_val(e, result(op, 0), integer_val(is_remainder ? ix_mod(e->a, x, y) : ix_div(e->a, x, y)));
    return;
  }
  MlirValue x = exact_operand(e, op, 0);
  MlirValue y = exact_operand(e, op, 1);
  if (e->mask.ptr && lanes_of(y) > 1) // an idle lane must not trap
    y = s_select(e->b, e->mask, y, s_int(e->b, type_of(y), 1));
  if (e->outlives_checks) {
    MlirValue is_zero = s_compare(e->b, EQ, y, s_int(e->b, type_of(y), 0));
    y = s_select(e->b, is_zero, s_int(e->b, type_of(y), 1), y);
  }
  rebuild(e, op, VALUES(x, y));
}

// The algebra may find that all lanes agree, or that the answer splits them in two.
static void emit_comparison(Emitter *e, MlirOperation op) {
  enum { SIGNED_LESS = 2 };
  const Index *x = operand_val(e, op, 0).index;
  const Index *y = operand_val(e, op, 1).index;
  if (x && y && ix_varies(x) && mlirTypeIsAIndex(type_of(operand(op, 0))) &&
      attr_int(get_attr(op, "predicate")) == SIGNED_LESS &&
      (ix_is_below(x, y) || ix_first_lane(e->a, ix_sub(e->a, x, y))))
    bind_val(e, result(op, 0), (Val){ix_less(e->a, x, y)});
  else
    emit_plain(e, op);
}

static void emit_index_cast(Emitter *e, MlirOperation op) {
  Val val = operand_val(e, op, 0);
  MlirType type = held_type(e, type_of(result(op, 0)));
  int from = bit_width(type_of(operand(op, 0)));
  const char *extend = op_is(op, "arith.index_castui") ? "arith.extui" : "arith.extsi";
  if (from != bit_width(type))
    val = (Val){
        s_cast(e->b, from > bit_width(type) ? "arith.trunci" : extend, held_value(e, val), type)};
  bind_val(e, result(op, 0), val);
}

//===- Floats ---------------------------------------------------------------------------------===//

static void emit_float_cast(Emitter *e, MlirOperation op) {
  MlirType type = type_of(result(op, 0));
  MlirType held = held_type(e, type);
  bool is_optional = is_optional_cast(e->b, op);
  MlirValue value = is_optional ? operand_val(e, op, 0).value : exact_operand(e, op, 0);
  if (is_half(type))
    value = cast_for_rounding(e->b, op_name(op), value);
  else if (!same_type(element_of(value), held))
    value = s_cast(e->b, op_name(op), value, held);
  if (is_half(type) && !is_optional)
    value = round_to_half(e->b, value, type);
  Val val = operand_val(e, op, 0);
  if (!same_value(value, val.value))
    val = (Val){value};
  val.is_unrounded = is_half(type) && is_optional;
  bind_val(e, result(op, 0), val);
}

static void emit_bitcast(Emitter *e, MlirOperation op) {
  MlirType from = type_of(operand(op, 0));
  MlirType to = type_of(result(op, 0));
  if (bit_width(to) != 16) {
    emit_plain(e, op);
    return;
  }
  MlirValue value = exact_operand(e, op, 0);
  if (is_half(from))
    value = half_to_bits(e->b, value, from);
  bind_val(e, result(op, 0), (Val){is_half(to) ? half_from_bits(e->b, value, to) : value});
}

static void emit_select(Emitter *e, MlirOperation op) {
  Values operands = {0};
  for (int i = 0; i < 3; i++)
    PUSH(e->b, operands, held_value(e, operand_val(e, op, i)));
  operands = with_equal_lanes(e->b, operands);
  bind_val(e, result(op, 0),
           (Val){s_select(e->b, operands.at[0], operands.at[1], operands.at[2]),
                 .is_unrounded =
                     operand_val(e, op, 1).is_unrounded || operand_val(e, op, 2).is_unrounded});
}

//===- Complex numbers ------------------------------------------------------------------------===//

static void emit_complex(Emitter *e, MlirOperation op) {
  MlirValue real = exact_operand(e, op, 0);
  MlirValue imag = exact_operand(e, op, 1);
  bind_val(e, result(op, 0), (Val){join_parts(e->b, type_of(result(op, 0)), real, imag)});
}

static void emit_part(Emitter *e, MlirOperation op) {
  MlirValue z = exact_operand(e, op, 0);
  bind_val(e, result(op, 0),
           (Val){complex_part(e->b, type_of(operand(op, 0)), z, op_is(op, "complex.im"))});
}

static const struct {
  const char *op;
  void (*emit)(Emitter *e, MlirOperation op);
} emitters[] = {
    {"arith.addi", .emit = emit_ring_op},
    {"arith.bitcast", .emit = emit_bitcast},
    {"arith.ceildivsi", .emit = emit_division},
    {"arith.ceildivui", .emit = emit_division},
    {"arith.cmpi", .emit = emit_comparison},
    {"arith.constant", .emit = emit_constant},
    {"arith.divsi", .emit = emit_division},
    {"arith.divui", .emit = emit_division},
    {"arith.extf", .emit = emit_float_cast},
    {"arith.floordivsi", .emit = emit_division},
    {"arith.index_cast", .emit = emit_index_cast},
    {"arith.index_castui", .emit = emit_index_cast},
    {"arith.muli", .emit = emit_ring_op},
    {"arith.remsi", .emit = emit_division},
    {"arith.remui", .emit = emit_division},
    {"arith.select", .emit = emit_select},
    {"arith.sitofp", .emit = emit_float_cast},
    {"arith.subi", .emit = emit_ring_op},
    {"arith.truncf", .emit = emit_float_cast},
    {"arith.uitofp", .emit = emit_float_cast},
    {"cf.assert", .emit = emit_assert},
    {"complex.create", .emit = emit_complex},
    {"complex.im", .emit = emit_part},
    {"complex.re", .emit = emit_part},
    {"linalg.index", .emit = emit_loop_index},
    {"scf.for", .emit = emit_control_flow},
    {"scf.if", .emit = emit_control_flow},
    {"scf.while", .emit = emit_control_flow},
    {"tensor.extract", .emit = emit_extract},
};

void emit_op(Emitter *e, MlirOperation op) {
  e->b->loc = mlirOperationGetLocation(op);
  if (e->emit_host_op && e->emit_host_op(e, op))
    return;
  for (int i = 0; i < COUNT(emitters); i++)
    if (op_is(op, emitters[i].op)) {
      emitters[i].emit(e, op);
      return;
    }
  if (!op_in_dialect(op, "arith") && !op_in_dialect(op, "math") && !op_in_dialect(op, "complex"))
    fail(e->b, "the back end cannot compile '%s' here", op_name(op));
  emit_plain(e, op);
}

Scope *emit_block(Emitter *e, MlirBlock block, Vals arguments, Indices loops) {
  Scope *scope = NEW(e->b, Scope, 1);
  *scope = (Scope){.loops = loops, .parent = e->scope};
  e->scope = scope;
  for (int i = 0; i < arguments.count; i++)
    bind_val(e, mlirBlockGetArgument(block, i), arguments.at[i]);
  MlirOperation end = mlirBlockGetTerminator(block);
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr != end.ptr;
       op = mlirOperationGetNextInBlock(op))
    emit_op(e, op);
  e->scope = scope->parent;
  return scope;
}

Vals yielded_by(Emitter *e, const Scope *scope, MlirBlock block) {
  MlirOperation end = mlirBlockGetTerminator(block);
  Vals vals = {0};
  for (int i = 0; i < operand_count(end); i++)
    PUSH(e->b, vals, look_up(e, scope, operand(end, i)));
  return vals;
}
