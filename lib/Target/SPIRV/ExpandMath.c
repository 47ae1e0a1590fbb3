// tallow-spirv-expand-math: replaces, in device functions, the ops for which Vulkan has no
// instruction or only a rough one. Each is computed in its own type.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Support/Words.h"
#include "Target/Codegen/Elementary.h"
#include "Target/Codegen/Math.h"
#include "Target/SPIRV/Division.h"
#include "Target/SPIRV/Ops.h"
#include "Target/SPIRV/Rounding.h"

#include <mlir-c/BuiltinTypes.h>

typedef struct {
  const char *op;
  Unary *unary;
  Unary *for_f32; // a quicker one, if there is any
  Binary *binary;
} Expansion;

static MlirValue power_of_integer(Builder *b, MlirValue x, MlirValue y) {
  MlirValue power = any_pow(b, magnitude_of(b, x), s_cast(b, "arith.sitofp", y, type_of(x)));
  MlirValue is_odd = compared(b, masked(b, y, 1), NE, 0); // which a float may be too short to say
  return expand_copysign(b, power, s_select(b, is_odd, x, like(b, x, 1)));
}

static const Expansion expansions[] = {
    {"arith.remf", .binary = float_remainder},
    {"math.absi", .unary = integer_magnitude},
    {"math.acos", .unary = any_acos},
    {"math.acosh", .unary = any_acosh},
    {"math.asin", .unary = any_asin},
    {"math.asinh", .unary = any_asinh},
    {"math.atan", .unary = any_atan},
    {"math.atan2", .binary = any_atan2},
    {"math.atanh", .unary = any_atanh},
    {"math.cbrt", .unary = any_cbrt},
    {"math.copysign", .binary = expand_copysign},
    {"math.cos", .unary = any_cos},
    {"math.cosh", .unary = any_cosh},
    {"math.ctlz", .unary = leading_zeros},
    {"math.ctpop", .unary = count_ones},
    {"math.cttz", .unary = count_trailing_zeros},
    {"math.erf", .unary = any_erf, .for_f32 = expand_erf},
    {"math.erfc", .unary = any_erfc},
    {"math.exp", .unary = any_exp, .for_f32 = expand_exp},
    {"math.exp2", .unary = any_exp2},
    {"math.expm1", .unary = any_expm1, .for_f32 = expand_expm1},
    {"math.fpowi", .binary = power_of_integer},
    {"math.ipowi", .binary = integer_power},
    {"math.isfinite", .unary = is_finite},
    {"math.isinf", .unary = is_infinite},
    {"math.isnan", .unary = s_is_nan},
    {"math.isnormal", .unary = is_normal},
    {"math.log", .unary = any_log, .for_f32 = expand_log},
    {"math.log10", .unary = any_log10},
    {"math.log1p", .unary = expand_log1p},
    {"math.log2", .unary = any_log2},
    {"math.powf", .binary = any_pow},
    {"math.round", .unary = expand_round},
    {"math.rsqrt", .unary = expand_rsqrt},
    {"math.sin", .unary = any_sin},
    {"math.sinh", .unary = any_sinh},
    {"math.tan", .unary = any_tan},
    {"math.tanh", .unary = any_tanh, .for_f32 = expand_tanh},
    {"math.trunc", .unary = expand_trunc},
};

// In f32, these have no digits to spare for the errors of the device's quotients and roots.
static const char delicate[] =
    "math.acos math.acosh math.asin math.asinh math.atan math.atan2 "
    "math.atanh math.cbrt math.erfc math.fpowi math.powf math.sinh math.tan";

static MlirValue expand(Builder *b, const Expansion *row, Values x) {
  if (row->binary)
    return row->binary(b, x.at[0], x.at[1]);
  return (row->for_f32 && mlirTypeIsAF32(type_of(x.at[0])) ? row->for_f32 : row->unary)(b, x.at[0]);
}

static Values full_product(Builder *b, MlirValue x, MlirValue y, bool is_signed) {
  MlirValue low = s_mul(b, x, y);
  Values halves = COPY(b, VALUES(low, high_product(b, x, y)));
  for (int i = 0; is_signed && i < 2; i++) {
    MlirValue sign = s_with_int(b, "arith.shrsi", i ? x : y, bit_width(type_of(x)) - 1);
    halves.at[1] = s_sub(b, halves.at[1], s_and(b, sign, i ? y : x));
  }
  return halves;
}

// Lavapipe 22 gets `<` and `>=` wrong between a constant and an i32 that it sees widened by its
// sign.
static MlirValue widen_i32(Builder *b, MlirValue x) {
  MlirValue biased = s_with_int(b, "arith.xori", x, INT32_MIN);
  return s_with_int(b, "arith.addi", s_cast(b, "arith.extui", biased, int_type(b, 64)), INT32_MIN);
}

// Says whether it replaced the op.
static bool expand_op(Builder *b, MlirOperation op) {
  Values x = operands_of(b, op);
  Values results = {0};
  move_before(b, op);
  if (op_is(op, "arith.mului_extended") || op_is(op, "arith.mulsi_extended"))
    results = full_product(b, x.at[0], x.at[1], op_is(op, "arith.mulsi_extended"));
  else if (is_slow_division(op))
    PUSH(b, results, divide_by_reciprocal(b, op));
  else if (op_is(op, "arith.truncf") && mlirTypeIsAF16(type_of(result(op, 0))))
    PUSH(b, results, f16_from_f32(b, x.at[0]));
  else if (op_is(op, "arith.extsi") && bit_width(type_of(x.at[0])) == 32 &&
           bit_width(type_of(result(op, 0))) == 64)
    PUSH(b, results, widen_i32(b, x.at[0]));
  for (int i = 0; i < COUNT(expansions); i++)
    if (op_is(op, expansions[i].op))
      PUSH(b, results, expand(b, &expansions[i], x));
  if (results.count)
    replace_op(op, results);
  return results.count > 0;
}

// A program may truncate or compare these results, even in another kernel, so 41 / 41 must be 1.
// The expansions that follow need no such care.
static void round_correctly(Builder *b, MlirOperation function) {
  Ops ops = only_listed(b, ops_under(b, function), "arith.divf math.sqrt");
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    MlirValue x = operand(op, 0);
    if (mlirTypeIsAF64(type_of(x)) && get_attr(function, ATTR_SOFT_F64).ptr)
      continue;
    move_before(b, op);
    replace_op(op, VALUES(op_is(op, "math.sqrt") ? rounded_root(b, x)
                                                 : rounded_quotient(b, x, operand(op, 1))));
  }
}

static void expand_function(Builder *b, MlirOperation function) {
  Ops first = only_listed(b, ops_under(b, function), delicate);
  for (int i = 0; i < first.count; i++)
    if (mlirTypeIsAF32(type_of(operand(first.at[i], 0))))
      expand_op(b, first.at[i]);
  round_correctly(b, function);
  for (bool has_changed = true; has_changed;) {
    Ops ops = ops_under(b, function);
    has_changed = false;
    for (int i = 0; i < ops.count; i++)
      has_changed |= expand_op(b, ops.at[i]);
  }
}

const PassInfo spirv_expand_math_pass = {
    "tallow-spirv-expand-math",
    .summary = "Expand the functions that Vulkan lacks or computes roughly",
    .for_each = device_functions, .apply = expand_function, .needs_module = true};
