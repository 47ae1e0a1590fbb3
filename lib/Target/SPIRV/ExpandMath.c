// tallow-spirv-expand-math: replaces, in device functions, the ops for which Vulkan has no
// instruction or only a rough one. The f32 functions that models use stay in f32. The others go
// through f64, and so need a device that has it.
#include "Support/Pass.h"
#include "Target/Codegen/Elementary.h"
#include "Target/Codegen/Math.h"
#include "Target/SPIRV/Ops.h"
#include "Target/SPIRV/Rounding.h"

#include <mlir-c/BuiltinTypes.h>

typedef struct {
  const char *op;
  Unary *narrow, *wide; // for f32 and f64. Integers take `wide`
  Binary *binary;
  bool is_binary_for_any_type;
} Expansion;

static MlirValue power_of_integer(Builder *b, MlirValue x, MlirValue y) {
  return any_pow(b, x, s_cast(b, "arith.sitofp", y, type_of(x)));
}

static const Expansion expansions[] = {
    {"arith.remf", .binary = float_remainder, .is_binary_for_any_type = true},
    {"math.absi", .wide = integer_magnitude},
    {"math.acos", .wide = wide_acos},
    {"math.acosh", .wide = wide_acosh},
    {"math.asin", .wide = wide_asin},
    {"math.asinh", .wide = wide_asinh},
    {"math.atan", .wide = wide_atan},
    {"math.atan2", .binary = wide_atan2},
    {"math.atanh", .wide = wide_atanh},
    {"math.cbrt", .wide = wide_cbrt},
    {"math.copysign", .binary = expand_copysign, .is_binary_for_any_type = true},
    {"math.cos", .narrow = any_cos, .wide = any_cos},
    {"math.cosh", .wide = wide_cosh},
    {"math.ctlz", .wide = count_leading_zeros},
    {"math.ctpop", .wide = count_ones},
    {"math.cttz", .wide = count_trailing_zeros},
    {"math.erf", .narrow = expand_erf, .wide = wide_erf},
    {"math.erfc", .wide = wide_erfc},
    {"math.exp", .narrow = expand_exp, .wide = wide_exp},
    {"math.exp2", .wide = wide_exp2},
    {"math.expm1", .narrow = expand_expm1, .wide = wide_expm1},
    {"math.fpowi", .binary = power_of_integer},
    {"math.ipowi", .binary = integer_power},
    {"math.isfinite", .narrow = is_finite, .wide = is_finite},
    {"math.isinf", .narrow = is_infinite, .wide = is_infinite},
    {"math.isnan", .narrow = s_is_nan, .wide = s_is_nan},
    {"math.isnormal", .narrow = is_normal, .wide = is_normal},
    {"math.log", .narrow = expand_log, .wide = wide_log},
    {"math.log10", .wide = wide_log10},
    {"math.log1p", .narrow = expand_log1p, .wide = expand_log1p},
    {"math.log2", .wide = wide_log2},
    {"math.powf", .binary = any_pow},
    {"math.round", .narrow = expand_round, .wide = expand_round},
    {"math.rsqrt", .narrow = expand_rsqrt, .wide = expand_rsqrt},
    {"math.sin", .narrow = any_sin, .wide = any_sin},
    {"math.sinh", .wide = wide_sinh},
    {"math.tan", .wide = wide_tan},
    {"math.tanh", .narrow = expand_tanh, .wide = wide_tanh},
    {"math.trunc", .narrow = expand_trunc, .wide = expand_trunc},
};

static MlirValue expand(Builder *b, const Expansion *row, Values x) {
  bool is_narrow = mlirTypeIsAF32(type_of(x.at[0]));
  if (is_narrow && row->narrow)
    return row->narrow(b, x.at[0]);
  bool widens = is_narrow && !row->is_binary_for_any_type;
  for (int i = 0; widens && i < x.count; i++)
    if (is_float(type_of(x.at[i])))
      x.at[i] = s_cast(b, "arith.extf", x.at[i], f64_type(b));
  MlirValue value = row->binary ? row->binary(b, x.at[0], x.at[1]) : row->wide(b, x.at[0]);
  return widens ? s_cast(b, "arith.truncf", value, f32_type(b)) : value;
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
    move_before(b, op);
    replace_op(op, VALUES(op_is(op, "math.sqrt") ? rounded_root(b, x)
                                                 : rounded_quotient(b, x, operand(op, 1))));
  }
}

static void expand_function(Builder *b, MlirOperation function) {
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
