// tallow-cpu-expand-math: replaces the math ops that a CPU has no instruction for. The common ones
// on f32 become polynomials over whole vectors, and the rest become a call to libm for each lane.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Target/Codegen/Math.h"
#include "Target/Host/LlvmOps.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>

typedef struct {
  const char *op, *libm;
  MlirValue (*expand)(Builder *b, MlirValue x);
  bool takes_angle;
} Function;

static const Function functions[] = {
    {"math.acos", .libm = "acos"},
    {"math.acosh", .libm = "acosh"},
    {"math.asin", .libm = "asin"},
    {"math.asinh", .libm = "asinh"},
    {"math.atan", .libm = "atan"},
    {"math.atan2", .libm = "atan2"},
    {"math.atanh", .libm = "atanh"},
    {"math.cbrt", .libm = "cbrt"},
    {"math.cos", .libm = "cos", .expand = expand_cos, .takes_angle = true},
    {"math.cosh", .libm = "cosh"},
    {"math.erf", .libm = "erf", .expand = expand_erf},
    {"math.erfc", .libm = "erfc"},
    {"math.exp", .libm = "exp", .expand = expand_exp},
    {"math.exp2", .libm = "exp2"},
    {"math.expm1", .libm = "expm1", .expand = expand_expm1},
    {"math.fpowi", .libm = "pow"},
    {"math.log", .libm = "log", .expand = expand_log},
    {"math.log10", .libm = "log10"},
    {"math.log1p", .libm = "log1p", .expand = expand_log1p},
    {"math.log2", .libm = "log2"},
    {"math.powf", .libm = "pow"},
    {"math.sin", .libm = "sin", .expand = expand_sin, .takes_angle = true},
    {"math.sinh", .libm = "sinh"},
    {"math.tan", .libm = "tan"},
    {"math.tanh", .libm = "tanh", .expand = expand_tanh},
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

static MlirValue call_libm(Builder *b, MlirOperation module, const Function *function,
                           Values operands) {
  MlirType element = element_of(operands.at[0]);
  const char *name = format(b, "%s%s", function->libm, mlirTypeIsAF32(element) ? "f" : "");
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

static MlirValue expand(Builder *b, MlirOperation module, const Function *function,
                        Values operands) {
  MlirValue x = operands.at[0];
  if (!function->expand || !mlirTypeIsAF32(element_of(x)))
    return call_libm(b, module, function, operands);
  if (!function->takes_angle)
    return function->expand(b, x);
  MlirValue magnitude = s_unary(b, "math.absf", x);
  MlirValue is_small = s_compare(b, LT, magnitude, s_float(b, type_of(x), MAX_EXPANDED_ANGLE));
  // Each lane gets the same answer whatever its neighbours hold.
  MlirValue expanded = function->expand(b, x);
  Control branch = begin_if(b, reduce_lanes(b, "and", is_small), TYPES(type_of(x)));
  begin_else(b, &branch, VALUES(expanded));
  MlirValue exact = call_libm(b, module, function, operands);
  return end_control(b, &branch, VALUES(s_select(b, is_small, expanded, exact))).at[0];
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  (void)options;
  Ops ops = ops_under(b, module);
  for (int i = 0; i < ops.count; i++)
    for (int j = 0; j < COUNT(functions) && op_in_dialect(ops.at[i], "math"); j++) {
      MlirOperation op = ops.at[i];
      if (!op_is(op, functions[j].op))
        continue;
      MlirValue x = operand(op, 0);
      if (!is_tensor(x) && rank_of(x) <= 1 &&
          (mlirTypeIsAF32(element_of(x)) || mlirTypeIsAF64(element_of(x)))) {
        move_before(b, op);
        Function function = functions[j];
        if (function.expand == expand_exp && get_attr(op, ATTR_NONPOSITIVE).ptr)
          function.expand = expand_nonpositive_exp;
        replace_op(op, VALUES(expand(b, module, &function, operands_of(b, op))));
      }
      break;
    }
}

const PassInfo expand_math_pass = {
    "tallow-cpu-expand-math",
    .summary = "Expand elementary functions on vectors, or call libm for them", .run = run,
    .needs_module = true};
