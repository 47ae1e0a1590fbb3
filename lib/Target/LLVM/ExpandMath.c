// tallow-cpu-expand-math: replaces the math ops that a CPU has no instruction for. The common ones
// on f32 become polynomials. On vectors so do the others, by way of f64. What is left calls libm.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Target/Codegen/Elementary.h"
#include "Target/Codegen/Math.h"
#include "Target/Host/LlvmOps.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>

// Whether a vector's lanes are in the range that an expansion holds for.
typedef MlirValue RangeTest(Builder *b, Values x);

static MlirValue is_moderate_angle(Builder *b, Values x) {
  return holds(b, magnitude_of(b, x.at[0]), LT, MAX_EXPANDED_ANGLE);
}

static MlirValue has_whole_quotient(Builder *b, Values x) {
  MlirValue quotient = magnitude_of(b, s_div(b, x.at[0], x.at[1]));
  MlirValue fits = holds(b, quotient, LT, (double)(INT64_C(1) << fraction_bits(quotient)));
  return s_and(b, fits, is_finite(b, x.at[1]));
}

// It is exact. The division may round up to the next integer, which leaves a negative rest.
static MlirValue quick_remainder(Builder *b, MlirValue x, MlirValue y) {
  MlirValue size = magnitude_of(b, x);
  MlirValue divisor = magnitude_of(b, y);
  MlirValue quotient = s_unary(b, "math.floor", s_div(b, size, divisor));
  MlirValue rest = s_fma(b, s_unary(b, "arith.negf", quotient), divisor, size);
  MlirValue is_negative = holds(b, rest, LT, 0);
  rest = s_select(b, is_negative, s_add(b, rest, divisor), rest);
  return s_binary(b, "math.copysign", rest, x);
}

typedef struct {
  const char *op, *libm;
  Unary *narrow, *wide; // for f32 and f64
  Binary *binary;
  bool takes_f32;    // `binary` does
  bool is_rough_f64; // an f64 goes to libm, which gets the exact cases right
  RangeTest *test;
} Expansion;

static const Expansion expansions[] = {
    {"arith.remf", "fmod", .binary = quick_remainder, .takes_f32 = true,
     .test = has_whole_quotient},
    {"math.acos", "acos", .wide = any_acos},
    {"math.acosh", "acosh", .wide = any_acosh},
    {"math.asin", "asin", .wide = any_asin},
    {"math.asinh", "asinh", .wide = any_asinh},
    {"math.atan", "atan", .wide = any_atan},
    {"math.atan2", "atan2", .binary = any_atan2},
    {"math.atanh", "atanh", .narrow = expand_atanh, .wide = any_atanh},
    {"math.cbrt", "cbrt", .wide = any_cbrt, .is_rough_f64 = true},
    {"math.cos", "cos", .narrow = expand_cos, .wide = moderate_cos, .test = is_moderate_angle},
    {"math.cosh", "cosh", .narrow = expand_cosh, .wide = any_cosh},
    {"math.erf", "erf", .narrow = expand_erf, .wide = any_erf},
    {"math.erfc", "erfc", .wide = any_erfc},
    {"math.exp", "exp", .narrow = expand_exp, .wide = any_exp},
    {"math.exp2", "exp2", .narrow = expand_exp2, .wide = any_exp2},
    {"math.expm1", "expm1", .narrow = expand_expm1, .wide = any_expm1},
    {"math.fpowi", .libm = "pow"},
    {"math.log", "log", .narrow = expand_log, .wide = any_log},
    {"math.log10", "log10", .wide = any_log10, .is_rough_f64 = true},
    {"math.log1p", "log1p", .narrow = expand_log1p, .wide = expand_log1p},
    {"math.log2", "log2", .wide = any_log2},
    {"math.powf", "pow", .binary = pow_through_f64, .takes_f32 = true, .is_rough_f64 = true},
    {"math.sin", "sin", .narrow = expand_sin, .wide = moderate_sin, .test = is_moderate_angle},
    {"math.sinh", "sinh", .narrow = expand_sinh, .wide = any_sinh},
    {"math.tan", "tan", .wide = moderate_tan, .test = is_moderate_angle},
    {"math.tanh", "tanh", .narrow = expand_tanh, .wide = any_tanh},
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

static MlirValue call_libm(Builder *b, MlirOperation module, MlirOperation op, const char *stem) {
  Values operands = operands_of(b, op);
  MlirType element = element_of(operands.at[0]);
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

static bool can_expand(const Expansion *row, MlirValue x) {
  if (mlirTypeIsAF32(element_of(x)))
    return row->narrow || (lanes_of(x) > 1 && (row->wide || row->binary));
  return lanes_of(x) > 1 && (row->wide || row->binary) && !row->is_rough_f64;
}

static MlirValue apply(Builder *b, const Expansion *row, Values x) {
  bool is_narrow = mlirTypeIsAF32(element_of(x.at[0]));
  if (is_narrow && row->narrow)
    return row->narrow(b, x.at[0]);
  bool widens = is_narrow && !row->takes_f32;
  for (int i = 0; widens && i < x.count; i++)
    x.at[i] = s_cast(b, "arith.extf", x.at[i], f64_type(b));
  MlirValue value = row->binary ? row->binary(b, x.at[0], x.at[1]) : row->wide(b, x.at[0]);
  return widens ? s_cast(b, "arith.truncf", value, f32_type(b)) : value;
}

static MlirValue expand(Builder *b, MlirOperation module, MlirOperation op, const Expansion *row) {
  MlirValue x = operand(op, 0);
  if (!can_expand(row, x))
    return call_libm(b, module, op, row->libm);
  if (op_is(op, "math.exp") && get_attr(op, ATTR_NONPOSITIVE).ptr && mlirTypeIsAF32(element_of(x)))
    return expand_nonpositive_exp(b, x);
  MlirValue expanded = apply(b, row, operands_of(b, op));
  if (!row->test)
    return expanded;
  // Each lane gets the same answer whatever its neighbours hold.
  MlirValue is_in_range = row->test(b, operands_of(b, op));
  Control branch = begin_if(b, reduce_lanes(b, "and", is_in_range), TYPES(type_of(x)));
  begin_else(b, &branch, VALUES(expanded));
  MlirValue exact = call_libm(b, module, op, row->libm);
  return end_control(b, &branch, VALUES(s_select(b, is_in_range, expanded, exact))).at[0];
}

static const Expansion *find_expansion(MlirOperation op) {
  MlirValue x = operand(op, 0);
  if (is_tensor(x) || rank_of(x) > 1 ||
      !(mlirTypeIsAF32(element_of(x)) || mlirTypeIsAF64(element_of(x))))
    return NULL;
  for (int i = 0; i < COUNT(expansions); i++)
    if (op_is(op, expansions[i].op))
      return &expansions[i];
  return NULL;
}

// An expansion may leave other math ops, just ahead of the op that it replaces.
static void expand_op(Builder *b, MlirOperation module, MlirOperation op) {
  const Expansion *row = is_listed(op, "math. arith.remf") ? find_expansion(op) : NULL;
  if (!row)
    return;
  move_before(b, op);
  MlirOperation mark = definer(s_bool(b, true));
  MlirValue value = expand(b, module, op, row);
  Ops built = {0};
  for (MlirOperation next = mark; next.ptr != op.ptr; next = mlirOperationGetNextInBlock(next))
    PUSH(b, built, next);
  replace_op(op, VALUES(value));
  for (int i = 1; i < built.count; i++)
    expand_op(b, module, built.at[i]);
  mlirOperationDestroy(mark);
}

static void run(Builder *b, MlirOperation module) {
  Ops ops = only_listed(b, ops_under(b, module), "math. arith.remf");
  for (int i = 0; i < ops.count; i++)
    expand_op(b, module, ops.at[i]);
}

const PassInfo expand_math_pass = {
    "tallow-cpu-expand-math",
    .summary = "Expand elementary functions on vectors, or call libm for them", .apply = run,
    .needs_module = true};
