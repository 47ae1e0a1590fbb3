// Pointwise sums, products, quotients and powers.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"
#include "Support/Control.h"

//===- Sums and products --------------------------------------------------------------------===//

static MlirValue scaled(Builder *b, MlirValue x, MlirValue alpha) {
  double known = 0;
  return constant_float(alpha, &known) && known == 1 ? x : s_mul(b, alpha, x);
}

static MlirValue add(Builder *b, const MlirValue *x) {
  return s_add(b, x[0], scaled(b, x[1], x[2]));
}

static MlirValue sub(Builder *b, const MlirValue *x) {
  return s_sub(b, x[0], scaled(b, x[1], x[2]));
}

static MlirValue rsub(Builder *b, const MlirValue *x) {
  return s_sub(b, x[1], scaled(b, x[0], x[2]));
}

static const Pointwise *check_alpha(Builder *b, const Args *a, const Pointwise *row) {
  Tensor self = arg_operand(b, a, "self");
  Tensor other = arg_operand(b, a, "other");
  Dtype dtype = result_dtype(b, TENSORS(self, other));
  if (row->body != add && (self.dtype == DTYPE_BOOL || other.dtype == DTYPE_BOOL))
    fail(b, "bools cannot be subtracted: use logical_xor or logical_not");
  if (dtype_in(dtype, INTEGRAL) && dtype_in(arg_operand(b, a, "alpha").dtype, INEXACT))
    fail(b, "`alpha` must be an integer when the operands are");
  return row;
}

static MlirValue square(Builder *b, MlirValue x) { return s_mul(b, x, x); }

static MlirValue addcmul(Builder *b, const MlirValue *x) {
  return s_add(b, x[0], s_mul(b, scaled(b, x[1], x[3]), x[2]));
}

static MlirValue addcdiv(Builder *b, const MlirValue *x) {
  return s_add(b, x[0], s_div(b, scaled(b, x[1], x[3]), x[2]));
}

// It starts from the nearer end, so that both ends are exact.
static MlirValue lerp(Builder *b, const MlirValue *x) {
  MlirValue near_start = s_is(b, s_abs(b, x[2]), LT, 0.5);
  MlirValue base = s_select(b, near_start, x[0], x[1]);
  MlirValue weight = s_select(b, near_start, x[2], s_plus(b, x[2], -1));
  return s_add(b, base, s_mul(b, weight, s_sub(b, x[1], x[0])));
}

//===- Quotients and remainders -------------------------------------------------------------===//

static MlirValue nonzero(Builder *b, MlirValue divisor) {
  require_true(b, s_is(b, divisor, NE, 0), "integer division by zero");
  return divisor;
}

static MlirValue trunc_div(Builder *b, MlirValue x, MlirValue y) {
  if (is_float(type_of(x)))
    return s_math(b, "trunc", s_div(b, x, y));
  return s_trunc_quotient(b, x, nonzero(b, y));
}

static MlirValue c_remainder(Builder *b, MlirValue x, MlirValue y) {
  if (is_float(type_of(x)))
    return s_rem(b, x, y);
  return s_sub(b, x, s_mul(b, trunc_div(b, x, y), y));
}

// Whether rounding the quotient toward zero rounded it up.
static MlirValue has_wrong_sign(Builder *b, MlirValue rest, MlirValue divisor) {
  MlirValue is_negative = s_is(b, rest, LT, 0);
  MlirValue signs_differ = s_xor(b, is_negative, s_is(b, divisor, LT, 0));
  return s_and(b, signs_differ, s_is(b, rest, NE, 0));
}

static MlirValue python_remainder(Builder *b, MlirValue x, MlirValue y) {
  MlirValue rest = c_remainder(b, x, y);
  MlirValue wraps = has_wrong_sign(b, rest, y);
  return s_select(b, wraps, s_add(b, rest, y), rest);
}

// For floats, floor(x / y) is wrong when the division rounds up to an integer, as 1 / 0.1 does.
static MlirValue floor_div(Builder *b, MlirValue x, MlirValue y) {
  if (!is_float(type_of(x)))
    return s_floor_quotient(b, x, nonzero(b, y));
  MlirValue rest = c_remainder(b, x, y);
  MlirValue quotient = s_div(b, s_sub(b, x, rest), y);
  MlirValue wraps = has_wrong_sign(b, rest, y);
  quotient = s_select(b, wraps, s_plus(b, quotient, -1), quotient);

  MlirValue below = s_math(b, "floor", quotient);
  MlirValue nearer_above = s_is(b, s_sub(b, quotient, below), GT, 0.5);
  MlirValue whole = s_select(b, nearer_above, s_plus(b, below, 1), below);
  MlirValue plain = s_div(b, x, y);
  MlirValue signed_whole = s_binary(b, "math.copysign", whole, plain);
  return s_select(b, s_is(b, y, EQ, 0), plain, signed_whole);
}

// The op's own row truncates. Its other modes are other ops.
static const Pointwise *pick_rounding(Builder *b, const Args *a, const Pointwise *row) {
  static const char *const ops[] = {"aten.div.Tensor", NULL, "aten.floor_divide"};
  const char *op = ops[arg_choice(b, a, "rounding_mode", "|trunc|floor")];
  return op ? find_rule(op).row : row;
}

//===- Powers -------------------------------------------------------------------------------===//

// By repeated squaring. A negative power is 0, unless the base is 1 or -1.
static MlirValue integer_power(Builder *b, MlirValue base, MlirValue exponent) {
  MlirValue one = s_like(b, base, 1);
  MlirValue is_negative = s_is(b, exponent, LT, 0);
  MlirValue steps = s_select(b, is_negative, s_and(b, exponent, one), exponent);

  Control loop = begin_while(b, VALUES(one, base, steps));
  begin_do(b, &loop, s_is(b, loop.carried.at[2], NE, 0));
  MlirValue power = loop.carried.at[0];
  MlirValue factor = loop.carried.at[1];
  MlirValue bits = loop.carried.at[2];
  MlirValue is_odd = s_is(b, s_and(b, bits, one), NE, 0);
  power = s_select(b, is_odd, s_mul(b, power, factor), power);
  factor = s_mul(b, factor, factor);
  bits = s_binary(b, "arith.shrui", bits, one);
  power = end_control(b, &loop, VALUES(power, factor, bits)).at[0];

  MlirValue vanishes = s_and(b, is_negative, s_is(b, s_abs(b, base), NE, 1));
  return s_select(b, vanishes, s_like(b, base, 0), power);
}

// PyTorch has exact forms for these exponents. Null for the others.
static MlirValue simple_power(Builder *b, MlirValue x, double exponent) {
  if (exponent == 0)
    return s_like(b, x, 1);
  if (exponent == 1)
    return x;
  if (exponent == 2 || exponent == 3)
    return s_mul(b, simple_power(b, x, exponent - 1), x);
  if (exponent == 0.5 || exponent == -0.5)
    return s_math(b, exponent > 0 ? "sqrt" : "rsqrt", x);
  if ((exponent == -1 || exponent == -2) && is_float(type_of(x)))
    return s_over(b, 1, simple_power(b, x, -exponent));
  return (MlirValue){0};
}

static MlirValue power(Builder *b, MlirValue x, MlirValue y) {
  double exponent = 0;
  MlirValue simple = constant_float(y, &exponent) ? simple_power(b, x, exponent) : (MlirValue){0};
  if (simple.ptr)
    return simple;
  if (is_complex(type_of(x)))
    return s_binary(b, "complex.pow", x, y);
  return is_float(type_of(x)) ? s_binary(b, "math.powf", x, y) : integer_power(b, x, y);
}

// PyTorch's roots differ from its powers at -infinity and at -0.
static MlirValue power_or_root(Builder *b, MlirValue x, MlirValue y) {
  MlirValue value = power(b, x, y);
  for (int sign = -1; sign <= 1; sign += 2) {
    MlirValue root = simple_power(b, x, sign * 0.5);
    value = s_select(b, s_is(b, y, EQ, sign * 0.5), root, value);
  }
  return value;
}

static const Pointwise *check_exponent(Builder *b, const Args *a, const Pointwise *row) {
  static const Pointwise by_run_time_float = {
      .promotion = PROMOTED, .takes = FLOATS, .binary = power_or_root};
  Item exponent = arg_item(b, a, "exponent");
  Dtype base = arg_operand(b, a, "self").dtype;
  if (exponent.kind == ITEM_INT && dtype_in(base, INTEGRAL)) {
    require(b, exponent.size, GE, fixed(0), "the power of an integer must not be negative");
    require_fits(b, item_operand(b, exponent), base);
  }
  bool may_be_root = exponent.kind == ITEM_NUMBER && exponent.tensor.dtype == DTYPE_F64 &&
                     dtype_in(base, FLOATS) && !constant_float(exponent.tensor.value, &(double){0});
  return may_be_root ? &by_run_time_float : row;
}

// Euclid's algorithm.
static MlirValue gcd(Builder *b, MlirValue x, MlirValue y) {
  Control loop = begin_while(b, VALUES(x, y));
  begin_do(b, &loop, s_is(b, loop.carried.at[1], NE, 0));
  const MlirValue *pair = loop.carried.at;
  MlirValue whole = s_mul(b, s_trunc_quotient(b, pair[0], pair[1]), pair[1]);
  return s_abs(b, end_control(b, &loop, VALUES(pair[1], s_sub(b, pair[0], whole))).at[0]);
}

static MlirValue lcm(Builder *b, MlirValue x, MlirValue y) {
  MlirValue divisor = gcd(b, x, y);
  return s_abs(b, s_mul(b, s_trunc_quotient(b, x, divisor), y));
}

static const Pointwise rows[] = {
    {"aten.add.Tensor aten.add.Scalar", PROMOTED, .arity = 2, .takes = ALL_DTYPES, .body = add,
     .refine = check_alpha},
    {"aten.sub.Tensor aten.sub.Scalar", PROMOTED, .arity = 2, .takes = NUMBERS, .body = sub,
     .refine = check_alpha},
    {"aten.rsub.Tensor aten.rsub.Scalar", PROMOTED, .arity = 2, .takes = NUMBERS, .body = rsub,
     .refine = check_alpha},
    {"aten.mul.Tensor aten.mul.Scalar", PROMOTED, .takes = ALL_DTYPES, .binary = s_mul},
    {"aten.addcmul", PROMOTED, .arity = 3, .takes = NUMBERS, .body = addcmul},
    {"aten.addcdiv", PROMOTED, .arity = 3, .takes = INEXACT, .body = addcdiv},
    {"aten.lerp.Tensor aten.lerp.Scalar", PROMOTED, .arity = 2, .takes = INEXACT, .body = lerp},
    {"aten.div.Tensor aten.div.Scalar aten.true_divide.Tensor aten.true_divide.Scalar",
     INT_TO_FLOAT, .takes = INEXACT, .binary = s_div},
    {"aten.div.Tensor_mode aten.div.Scalar_mode", PROMOTED, .takes = INTEGERS | FLOATS,
     .binary = trunc_div, .precision = EXACT, .refine = pick_rounding},
    {"aten.floor_divide aten.floor_divide.Scalar", PROMOTED, .takes = INTEGERS | FLOATS,
     .binary = floor_div, .precision = EXACT},
    {"aten.fmod.Tensor aten.fmod.Scalar", PROMOTED, .takes = INTEGERS | FLOATS,
     .binary = c_remainder, .precision = ROUNDED},
    {"aten.remainder.Tensor aten.remainder.Scalar aten.remainder.Scalar_Tensor", PROMOTED,
     .takes = INTEGERS | FLOATS, .binary = python_remainder, .precision = ROUNDED},
    {"aten.gcd", PROMOTED, .takes = INTEGERS, .binary = gcd},
    {"aten.lcm", PROMOTED, .takes = INTEGERS, .binary = lcm},
    {"aten.square", BOOL_TO_INT, .takes = NUMBERS, .unary = square},
    {"aten.pow.Tensor_Tensor aten.pow.Tensor_Scalar aten.pow.Scalar", PROMOTED, .takes = ALL_DTYPES,
     .binary = power, .refine = check_exponent},
};

const Family arithmetic_family = {"arithmetic", .stages = TO_LINALG, ROWS(rows),
                                  .drive = drive_pointwise};
