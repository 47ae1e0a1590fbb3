// tallow-cpu-expand-math: replaces the math ops that a CPU has no instruction for. The common ones
// on f32 become polynomials over whole vectors, and the rest become a call to libm for each lane.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Target/Codegen/Math.h"
#include "Target/Host/LlvmOps.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>
#include <string.h>

// Each has the name of its function in libm, but for the two powers.
static const char functions[] =
    "math.acos math.acosh math.asin math.asinh math.atan math.atan2 math.atanh math.cbrt math.cos "
    "math.cosh math.erf math.erfc math.exp math.exp2 math.expm1 math.fpowi math.log math.log10 "
    "math.log1p math.log2 math.powf math.sin math.sinh math.tan math.tanh";

typedef MlirValue Expansion(Builder *b, MlirValue x);

static const struct {
  const char *op;
  Expansion *expand;
} expansions[] = {
    {"math.cos", expand_cos},     {"math.erf", expand_erf},   {"math.exp", expand_exp},
    {"math.expm1", expand_expm1}, {"math.log", expand_log},   {"math.log1p", expand_log1p},
    {"math.sin", expand_sin},     {"math.tanh", expand_tanh},
};

static void declare(Builder *b, MlirOperation module, const char *name, Types inputs) {
  Ops ops = ops_in(b, body_of(module));
  for (int i = 0; i < ops.count; i++)
    if (get_attr(ops.at[i], "sym_name").ptr == string_attr(b, name).ptr)
      return;
  Cursor saved = move_to_start(b, body_of(module));
  MlirType type = mlirLLVMFunctionTypeGet(inputs.at[0], inputs.count, inputs.at, false);
  build_op(b, (OpSpec){"llvm.func", .regions = 1,
                       .attrs = ATTRS({"sym_name", string_attr(b, name)},
                                      {"function_type", mlirTypeAttrGet(type)})});
  b->cursor = saved;
}

static MlirValue call_libm(Builder *b, MlirOperation module, MlirOperation op) {
  Values operands = operands_of(b, op);
  MlirType element = element_of(operands.at[0]);
  const char *stem = is_listed(op, "math.fpowi math.powf") ? "pow" : op_name(op) + strlen("math.");
  const char *name = format(b, "%s%s", stem, mlirTypeIsAF32(element) ? "f" : "");
  Types inputs = {0};
  for (int i = 0; i < operands.count; i++) {
    if (!is_float(type_of(operands.at[i])))
      operands.at[i] = s_cast(b, "arith.sitofp", operands.at[i], element);
    PUSH(b, inputs, element);
  }
  declare(b, module, name, inputs);
  if (lanes_of(operands.at[0]) == 1)
    return call_function(b, name, element, operands);

  Control loop = begin_count(b, s_i64(b, lanes_of(operands.at[0])), VALUES(operands.at[0]));
  Values scalars = {0};
  for (int i = 0; i < operands.count; i++)
    PUSH(b, scalars,
         build_value(b, "llvm.extractelement", element, VALUES(operands.at[i], loop.counter)));
  MlirValue scalar = call_function(b, name, element, scalars);
  MlirValue vector = build_value(b, "llvm.insertelement", type_of(operands.at[0]),
                                 VALUES(loop.carried.at[0], scalar, loop.counter));
  return end_control(b, &loop, VALUES(vector)).at[0];
}

static MlirValue expand(Builder *b, MlirOperation module, MlirOperation op) {
  MlirValue x = operand(op, 0);
  Expansion *polynomial = NULL;
  for (int i = 0; i < COUNT(expansions); i++)
    if (op_is(op, expansions[i].op))
      polynomial = expansions[i].expand;
  if (!polynomial || !mlirTypeIsAF32(element_of(x)))
    return call_libm(b, module, op);
  if (op_is(op, "math.exp") && get_attr(op, ATTR_NONPOSITIVE).ptr)
    return expand_nonpositive_exp(b, x);
  if (!is_listed(op, "math.cos math.sin"))
    return polynomial(b, x);
  MlirValue magnitude = s_unary(b, "math.absf", x);
  MlirValue is_small = s_compare(b, LT, magnitude, s_float(b, type_of(x), MAX_EXPANDED_ANGLE));
  // Each lane gets the same answer whatever its neighbours hold.
  MlirValue expanded = polynomial(b, x);
  Control branch = begin_if(b, reduce_lanes(b, "and", is_small), TYPES(type_of(x)));
  begin_else(b, &branch, VALUES(expanded));
  MlirValue exact = call_libm(b, module, op);
  return end_control(b, &branch, VALUES(s_select(b, is_small, expanded, exact))).at[0];
}

static void run(Builder *b, MlirOperation module) {
  Ops ops = only_listed(b, ops_under(b, module), "math.");
  for (int i = 0; i < ops.count; i++) {
    MlirValue x = operand(ops.at[i], 0);
    if (is_listed(ops.at[i], functions) && !is_tensor(x) && rank_of(x) <= 1 &&
        (mlirTypeIsAF32(element_of(x)) || mlirTypeIsAF64(element_of(x)))) {
      move_before(b, ops.at[i]);
      replace_op(ops.at[i], VALUES(expand(b, module, ops.at[i])));
    }
  }
}

const PassInfo expand_math_pass = {
    "tallow-cpu-expand-math",
    .summary = "Expand elementary functions on vectors, or call libm for them", .apply = run,
    .needs_module = true};
