// Activation functions.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

#include <math.h>

static MlirValue relu(Builder *b, MlirValue x) { return s_at_least(b, x, s_like(b, x, 0)); }

static MlirValue relu6(Builder *b, MlirValue x) {
  MlirValue six = s_like(b, x, 6);
  return s_at_most(b, relu(b, x), six);
}

static MlirValue hardtanh(Builder *b, const MlirValue *x) {
  return s_at_most(b, s_at_least(b, x[0], x[1]), x[2]);
}

static const Pointwise *check_limits(Builder *b, const Args *a, const Pointwise *row) {
  Dtype dtype = arg_operand(b, a, "self").dtype;
  require_fits(b, arg_operand(b, a, "min_val"), dtype);
  require_fits(b, arg_operand(b, a, "max_val"), dtype);
  if (dtype == DTYPE_U8)
    require(b, size_of(b, t_item(b, arg_operand(b, a, "min_val"), DTYPE_I64)), GE, fixed(0),
            "the limits of an unsigned tensor must not be negative");
  return row;
}

static MlirValue leaky_relu(Builder *b, const MlirValue *x) {
  MlirValue leak = s_mul(b, x[0], x[1]);
  return s_select(b, s_is(b, x[0], GT, 0), x[0], leak);
}

static MlirValue threshold(Builder *b, const MlirValue *x) {
  return s_select(b, s_compare(b, LE, x[0], x[1]), x[2], x[0]);
}

static MlirValue elu(Builder *b, const MlirValue *x) {
  MlirValue alpha = x[1];
  MlirValue scale = x[2];
  MlirValue input_scale = x[3];
  MlirValue below = s_mul(b, alpha, s_math(b, "expm1", s_mul(b, x[0], input_scale)));
  return s_mul(b, scale, s_select(b, s_is(b, x[0], LT, 0), below, x[0]));
}

static MlirValue selu(Builder *b, MlirValue x) {
  MlirValue alpha = s_like(b, x, 1.6732632423543772);
  MlirValue scale = s_like(b, x, 1.0507009873554805);
  return elu(b, (MlirValue[]){x, alpha, scale, s_like(b, x, 1)});
}

static MlirValue celu(Builder *b, const MlirValue *x) {
  MlirValue one = s_like(b, x[0], 1);
  return elu(b, (MlirValue[]){x[0], x[1], one, s_div(b, one, x[1])});
}

static const Pointwise *check_alpha(Builder *b, const Args *a, const Pointwise *row) {
  if (number_is(arg_operand(b, a, "alpha"), 0))
    fail(b, "`alpha` must not be 0");
  return row;
}

static MlirValue one_plus_decay(Builder *b, MlirValue x) {
  return s_plus(b, s_math(b, "exp", s_neg(b, x)), 1);
}

static MlirValue sigmoid(Builder *b, MlirValue x) { return s_over(b, 1, one_plus_decay(b, x)); }

static MlirValue silu(Builder *b, MlirValue x) { return s_div(b, x, one_plus_decay(b, x)); }

static MlirValue hardsigmoid(Builder *b, MlirValue x) {
  MlirValue shifted = s_plus(b, x, 3);
  MlirValue six = s_like(b, shifted, 6);
  return s_div(b, relu6(b, shifted), six);
}

static MlirValue hardswish(Builder *b, MlirValue x) { return s_mul(b, x, hardsigmoid(b, x)); }

static MlirValue log_one_plus_exp(Builder *b, MlirValue x) {
  return s_math(b, "log1p", s_math(b, "exp", x));
}

static MlirValue softplus(Builder *b, const MlirValue *x) {
  MlirValue beta = x[1];
  MlirValue scaled = s_mul(b, x[0], beta);
  MlirValue smooth = s_div(b, log_one_plus_exp(b, scaled), beta);
  return s_select(b, s_compare(b, GT, scaled, x[2]), x[0], smooth);
}

static MlirValue log_sigmoid(Builder *b, MlirValue x) {
  MlirValue linear = s_at_most(b, x, s_like(b, x, 0));
  return s_sub(b, linear, log_one_plus_exp(b, s_neg(b, s_abs(b, x))));
}

static MlirValue mish(Builder *b, MlirValue x) {
  return s_mul(b, x, s_math(b, "tanh", log_one_plus_exp(b, x)));
}

// x (1 + gate) / 2
static MlirValue gated(Builder *b, MlirValue x, MlirValue gate) {
  MlirValue half = s_times(b, x, 0.5);
  return s_mul(b, half, s_plus(b, gate, 1));
}

static MlirValue gelu(Builder *b, MlirValue x) {
  return gated(b, x, s_math(b, "erf", s_times(b, x, M_SQRT1_2)));
}

static MlirValue gelu_tanh(Builder *b, MlirValue x) {
  MlirValue cube = s_mul(b, s_mul(b, x, x), x);
  MlirValue inner = s_add(b, x, s_times(b, cube, 0.044715));
  return gated(b, x, s_math(b, "tanh", s_times(b, inner, M_2_SQRTPI * M_SQRT1_2)));
}

static const Pointwise *pick_gelu(Builder *b, const Args *a, const Pointwise *row) {
  static const Pointwise approximate = {.promotion = PROMOTED, .takes = FLOATS, .unary = gelu_tanh};
  return arg_choice(b, a, "approximate", "none|tanh") ? &approximate : row;
}

static const Pointwise rows[] = {
    {"aten.relu", PROMOTED, .takes = INTEGERS | FLOATS, .unary = relu},
    {"aten.relu6", PROMOTED, .takes = INTEGERS | FLOATS, .unary = relu6},
    {"aten.hardtanh", PROMOTED, .takes = INTEGERS | FLOATS, .body = hardtanh,
     .refine = check_limits},
    {"aten.leaky_relu", PROMOTED, .takes = FLOATS, .body = leaky_relu},
    {"aten.threshold", PROMOTED, .takes = INTEGERS | FLOATS, .body = threshold, .precision = EXACT},
    {"aten.elu", PROMOTED, .takes = FLOATS, .body = elu},
    {"aten.selu", PROMOTED, .takes = FLOATS, .unary = selu},
    {"aten.celu", PROMOTED, .takes = FLOATS, .body = celu, .refine = check_alpha},
    {"aten.sigmoid", INT_TO_FLOAT, .takes = INEXACT, .unary = sigmoid},
    {"aten.log_sigmoid", PROMOTED, .takes = FLOATS, .unary = log_sigmoid},
    {"aten.silu", PROMOTED, .takes = INEXACT, .unary = silu},
    {"aten.hardsigmoid", PROMOTED, .takes = FLOATS, .unary = hardsigmoid},
    {"aten.hardswish", PROMOTED, .takes = FLOATS, .unary = hardswish},
    {"aten.softplus", PROMOTED, .takes = FLOATS, .body = softplus},
    {"aten.mish", PROMOTED, .takes = FLOATS, .unary = mish},
    {"aten.gelu", PROMOTED, .takes = FLOATS, .unary = gelu, .refine = pick_gelu},
};

const Family activation_family = {"activations", .stages = TO_LINALG, ROWS(rows),
                                  .drive = drive_pointwise};
