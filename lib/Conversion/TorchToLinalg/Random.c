// Random ops. Each element is a pure function of the seed, the op and its own position, so they
// fuse and run in parallel as pointwise ops do.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

#include <math.h>

//===- Philox4x32-10 ------------------------------------------------------------------------===//
// From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".

// 128 bits, as two i64.
typedef struct {
  MlirValue low, high;
} Bits;

static void split_word(Builder *b, MlirValue word, MlirValue *halves) {
  halves[0] = s_cast(b, "arith.trunci", word, int_type(b, 32));
  halves[1] = s_cast(b, "arith.trunci", s_with_int(b, "arith.shrui", word, 32), int_type(b, 32));
}

static MlirValue widen_half(Builder *b, MlirValue half) {
  return s_cast(b, "arith.extui", half, int_type(b, 64));
}

static MlirValue join_halves(Builder *b, const MlirValue *halves) {
  MlirValue low = widen_half(b, halves[0]);
  return s_or(b, low, s_with_int(b, "arith.shli", widen_half(b, halves[1]), 32));
}

static Bits philox(Builder *b, MlirValue seed, Bits counter) {
  enum { ROUNDS = 10 };
  static const double multipliers[] = {0xD2511F53, 0xCD9E8D57};
  static const double key_steps[] = {0x9E3779B9, 0xBB67AE85};
  MlirValue key[2];
  MlirValue state[4];
  split_word(b, seed, key);
  split_word(b, counter.low, state);
  split_word(b, counter.high, state + 2);
  for (int round = 0; round < ROUNDS; round++) {
    MlirValue products[2][2];
    for (int i = 0; i < 2; i++)
      split_word(b, s_times(b, widen_half(b, state[2 * i]), multipliers[i]), products[i]);
    for (int i = 0; i < 2; i++) {
      state[2 * i] = s_xor(b, s_xor(b, products[1 - i][1], state[2 * i + 1]), key[i]);
      state[2 * i + 1] = products[1 - i][0];
      key[i] = s_plus(b, key[i], key_steps[i]);
    }
  }
  MlirValue low = join_halves(b, state);
  return (Bits){low, join_halves(b, state + 2)};
}

// Begins a map, and draws the bits for its element.
static Loops begin_random(Builder *b, const Args *a, Shape shape, Dtype dtype, Tensors inputs,
                          Bits *bits) {
  if (has_arg(b, a, "generator"))
    fail(b, "only the default generator is supported");
  RandomStream stream = open_random_stream(b, a);
  MlirValue key = stream.seed;
  // No op has a negative number, so no element's counter equals one of these.
  for (int i = 0; i < stream.trips.count; i++)
    key = philox(b, key, (Bits){stream.trips.at[i], s_like(b, key, -1)}).low;
  Loops loops = begin_map(b, shape, dtype, inputs);
  MlirValue position = flatten_position(b, loop_indices(b, shape.rank), shape);
  position = s_from_index(b, position, DTYPE_I64);
  *bits = philox(b, key, (Bits){position, s_like(b, key, stream.number)});
  return loops;
}

// In [0, 1), in the compute dtype, with no more digits than `dtype` holds.
static MlirValue unit_interval(Builder *b, MlirValue word, Dtype dtype) {
  static const int digits[] = {
      [DTYPE_F16] = 11, [DTYPE_BF16] = 8, [DTYPE_F32] = 24, [DTYPE_F64] = 53};
  MlirValue whole = s_with_int(b, "arith.shrui", word, 64 - digits[dtype]);
  Dtype holder = dtype == DTYPE_F64 ? DTYPE_I64 : DTYPE_I32;
  whole = s_convert(b, s_convert(b, whole, DTYPE_I64, holder), holder, compute_dtype(dtype));
  return s_times(b, whole, ldexp(1, -digits[dtype]));
}

//===- Continuous distributions -------------------------------------------------------------===//

typedef struct {
  Shape shape;
  Dtype dtype;
} Form;

// From `self`, or from `size` and `dtype`.
static Form read_form(Builder *b, const Args *a, Dtype default_dtype, unsigned takes) {
  Tensor like = arg_optional(b, a, "self");
  Form form = {is_given(like) ? like.shape : arg_shape(b, a, "size"),
               arg_dtype(b, a, "dtype", is_given(like) ? like.dtype : default_dtype)};
  require_dtype(b, form.dtype, takes);
  return form;
}

static MlirValue between(Builder *b, MlirValue word, Dtype dtype, MlirValue low, MlirValue high) {
  MlirValue x = unit_interval(b, word, dtype);
  x = s_add(b, low, s_mul(b, x, s_sub(b, high, low)));
  x = s_convert(b, x, compute_dtype(dtype), dtype);
  // Rounding may reach the upper bound, which is excluded.
  MlirValue is_below = s_compare(b, LT, s_convert(b, x, dtype, compute_dtype(dtype)), high);
  return s_select(b, is_below, x, s_convert(b, low, compute_dtype(dtype), dtype));
}

static Tensor uniform(Builder *b, const Args *a) {
  Form form = read_form(b, a, DTYPE_F32, INEXACT);
  Dtype part = real_dtype(form.dtype);
  MlirValue low = t_item(b, arg_number_or(b, a, "from", 0), compute_dtype(part));
  MlirValue high = t_item(b, arg_number_or(b, a, "to", 1), compute_dtype(part));
  if (has_arg(b, a, "from"))
    require_true(b, s_compare(b, LE, low, high), "`from` must be at most `to`");
  Bits bits;
  Loops loops = begin_random(b, a, form.shape, form.dtype, (Tensors){0}, &bits);
  MlirValue x = between(b, bits.low, part, low, high);
  if (part != form.dtype)
    x = s_complex(b, x, between(b, bits.high, part, low, high));
  return end_map(b, &loops, x);
}

static MlirValue standard_exponential(Builder *b, MlirValue word, Dtype dtype) {
  return s_neg(b, s_math(b, "log1p", s_neg(b, unit_interval(b, word, dtype))));
}

// The Box-Muller transform. A complex number has a variance of 1 in all.
static MlirValue standard_normal(Builder *b, Bits bits, Dtype dtype) {
  Dtype part = real_dtype(dtype);
  MlirValue energy = standard_exponential(b, bits.low, part);
  MlirValue radius = s_math(b, "sqrt", s_times(b, energy, part == dtype ? 2 : 1));
  MlirValue angle = s_times(b, unit_interval(b, bits.high, part), 2 * M_PI);
  MlirValue x = s_mul(b, radius, s_math(b, "cos", angle));
  return part == dtype ? x : s_complex(b, x, s_mul(b, radius, s_math(b, "sin", angle)));
}

static Tensor normal(Builder *b, const Args *a) {
  Tensor mean = arg_number_or(b, a, "mean", 0);
  Tensor spread = arg_number_or(b, a, "std", 1);
  Form form = {broadcast_shapes(b, mean.shape, spread.shape),
               (mean.is_number ? spread : mean).dtype};
  if (mean.is_number && spread.is_number)
    form = read_form(b, a, DTYPE_F32, INEXACT);
  require_dtype(b, form.dtype, INEXACT);
  require_dtype(b, spread.dtype, REALS);
  Dtype wide = compute_dtype(form.dtype);
  Bits bits;
  Loops loops = begin_random(b, a, form.shape, form.dtype, TENSORS(mean, spread), &bits);
  if (has_arg(b, a, "std")) {
    MlirValue is_valid = s_is(b, s_convert(b, loops.in[1], spread.dtype, DTYPE_F64), GE, 0);
    require_true(b, is_valid, "`std` must not be negative");
  }
  MlirValue x = standard_normal(b, bits, wide);
  x = s_mul(b, x, s_convert(b, loops.in[1], spread.dtype, wide));
  x = s_add(b, x, s_convert(b, loops.in[0], mean.dtype, wide));
  return end_map(b, &loops, s_convert(b, x, wide, form.dtype));
}

//===- Discrete distributions ---------------------------------------------------------------===//

static Tensor integers(Builder *b, const Args *a) {
  Form form = read_form(b, a, DTYPE_I64, REALS);
  Size low = arg_size_or(b, a, "low|from", fixed(0));
  Size high = arg_size(b, a, "high|to");
  require(b, low, LT, high, "the lower bound must be less than the upper");
  const DtypeInfo *info = dtype_info(form.dtype);
  if (form.dtype == DTYPE_U64) {
    require(b, low, GE, fixed(0), "the dtype must hold the bounds");
  } else if (dtype_in(form.dtype, INTEGRAL) && form.dtype != DTYPE_I64) {
    int64_t limit = INT64_C(1) << (info->bits - !info->is_unsigned);
    require(b, low, GE, fixed(info->is_unsigned ? 0 : -limit), "the dtype must hold the bounds");
    require(b, high, LE, fixed(limit), "the dtype must hold the bounds");
  }
  MlirValue first = t_int(b, low).value;
  MlirValue count = s_sub(b, t_int(b, high).value, first);
  Bits bits;
  Loops loops = begin_random(b, a, form.shape, form.dtype, (Tensors){0}, &bits);
  MlirValue x = s_add(b, first, s_binary(b, "arith.remui", bits.low, count));
  return end_map(b, &loops, s_convert(b, x, DTYPE_I64, form.dtype));
}

static Tensor permutation(Builder *b, const Args *a) {
  Shape row = SHAPE(fixed(1), arg_shape(b, a, "n").at[0]);
  Bits bits;
  Loops loops = begin_random(b, a, row, DTYPE_I64, (Tensors){0}, &bits);
  Tensor order = t_argsort(b, end_map(b, &loops, bits.low), ASCENDING);
  return t_cast(b, t_ravel(b, order), arg_dtype(b, a, "dtype", DTYPE_I64));
}

static void require_probability(Builder *b, MlirValue p) {
  MlirValue is_low_enough = s_is(b, p, LE, 1);
  require_true(b, s_and(b, is_low_enough, s_is(b, p, GE, 0)), "a probability must be from 0 to 1");
}

static Tensor coin_flips(Builder *b, const Args *a, Shape shape, Tensor chance) {
  require_dtype(b, chance.dtype, FLOATS);
  if (chance.is_number)
    require_probability(b, chance.value);
  Bits bits;
  Loops loops = begin_random(b, a, shape, DTYPE_BOOL, TENSORS(chance), &bits);
  MlirValue p = s_convert(b, loops.in[0], chance.dtype, DTYPE_F64);
  if (!chance.is_number)
    require_probability(b, p);
  return end_map(b, &loops, s_compare(b, LT, unit_interval(b, bits.low, DTYPE_F64), p));
}

static Tensor bernoulli(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  Tensor chance = has_arg(b, a, "p") ? arg_operand(b, a, "p") : self;
  return t_cast(b, coin_flips(b, a, self.shape, chance), self.dtype);
}

// The categories whose exponential clocks ring first, at rates that are their weights.
static Tensor draw_without_replacement(Builder *b, const Args *a, Tensor weights, Size count) {
  require(b, count, LE, weights.shape.at[1], "there must be a category for each sample");
  Bits bits;
  Loops loops = begin_random(b, a, weights.shape, DTYPE_F64, TENSORS(weights), &bits);
  MlirValue time = s_div(b, standard_exponential(b, bits.low, DTYPE_F64), loops.in[0]);
  return t_topk_indices(b, end_map(b, &loops, time), count, ASCENDING);
}

static Tensor draw_with_replacement(Builder *b, const Args *a, Tensor weights, Size count) {
  Size last = size_plus(b, weights.shape.at[1], -1);
  Tensor bounds = t_cumsum(b, weights, 1);
  Tensor total = t_slice(b, bounds, 1, last, fixed(1));
  Bits bits;
  Loops loops =
      begin_random(b, a, SHAPE(weights.shape.at[0], count), DTYPE_F64, TENSORS(total), &bits);
  Tensor points = end_map(b, &loops, s_mul(b, unit_interval(b, bits.low, DTYPE_F64), loops.in[0]));
  return t_searchsorted(b, t_slice(b, bounds, 1, fixed(0), last), points, RIGHT_SIDE);
}

static Tensor multinomial(Builder *b, const Args *a) {
  Tensor self = arg_ranked(b, a, "self", 1, 2);
  require_dtype(b, self.dtype, FLOATS);
  int dim = self.shape.rank - 1;
  require_elements(b, self, one_dim(dim));
  Size count = arg_size(b, a, "num_samples");
  require(b, count, GT, fixed(0), "`num_samples` must be positive");
  Tensor weights = t_cast(b, t_to_rows(b, self, dim), DTYPE_F64);
  Tensor peaks = t_amax(b, weights, one_dim(1), DROPDIM);
  require_all(b, weights, GE, 0, "a weight must not be negative or NaN");
  require_all(b, peaks, GT, 0, "each row must have a positive weight");
  require_all(b, peaks, LT, INFINITY, "a weight must be finite");
  bool replaces = arg_flag(b, a, "replacement") || size_is(count, 1);
  Tensor drawn =
      (replaces ? draw_with_replacement : draw_without_replacement)(b, a, weights, count);
  return t_from_rows(b, drawn, self.shape, dim);
}

static Dropout drop_by_constant(Builder *b, const Args *a, Tensor x, double p) {
  if (!(p >= 0 && p <= 1))
    fail(b, "a probability must be from 0 to 1");
  Tensor kept;
  if (p == 0 || (has_arg(b, a, "train") && !arg_flag(b, a, "train"))) {
    kept = t_full(b, x.shape, DTYPE_BOOL, 1);
  } else {
    require_dtype(b, x.dtype, INEXACT);
    kept = coin_flips(b, a, x.shape, t_float(b, 1 - p));
    x = t_mul(b, x, kept);
    x = t_mul(b, x, t_float(b, p == 1 ? 0 : 1 / (1 - p)));
  }
  return (Dropout){x, kept};
}

static Dropout drop_at_run_time(Builder *b, const Args *a, Tensor x, MlirValue p) {
  require_probability(b, p);
  if (has_arg(b, a, "train") && !arg_flag(b, a, "train"))
    return drop_by_constant(b, a, x, 0);
  require_dtype(b, x.dtype, INEXACT);
  MlirValue chance = s_from(b, 1, p);
  Tensor kept = coin_flips(b, a, x.shape, t_number(chance, DTYPE_F64));
  MlirValue scale = s_over(b, 1, chance);
  scale = s_unless(b, s_is(b, p, EQ, 1), 0, scale);
  return (Dropout){t_mul(b, t_mul(b, x, kept), t_number(scale, DTYPE_F64)), kept};
}

Dropout t_dropout(Builder *b, const Args *a, Tensor x, Tensor p) {
  MlirValue chance = t_item(b, p, DTYPE_F64);
  double known = 0;
  return constant_float(chance, &known) ? drop_by_constant(b, a, x, known)
                                        : drop_at_run_time(b, a, x, chance);
}

static void dropout(Builder *b, Args *a) {
  Tensor x = arg_tensor(b, a, "input");
  Dropout dropped = t_dropout(b, a, x, arg_operand(b, a, "p"));
  give(b, a, dropped.output);
  if (a->schema->results.count > 1)
    give(b, a, dropped.kept);
}

static const Lowering rows[] = {
    {"aten.rand aten.rand.generator aten.rand_like aten.rand_like.generator aten.uniform",
     .lower = uniform},
    {"aten.randn aten.randn.generator aten.randn_like aten.randn_like.generator "
     "aten.normal_functional aten.normal.float_float aten.normal.Tensor_float "
     "aten.normal.float_Tensor aten.normal.Tensor_Tensor",
     .lower = normal},
    {"aten.randint aten.randint.generator aten.randint.low aten.randint.low_generator "
     "aten.randint_like aten.randint_like.low_dtype aten.random.from aten.random.to",
     .lower = integers},
    {"aten.randperm aten.randperm.generator", .lower = permutation},
    {"aten.bernoulli aten.bernoulli.p aten.bernoulli.Tensor", .lower = bernoulli},
    {"aten.multinomial", .lower = multinomial},
    {"aten.dropout aten.native_dropout", .general = dropout},
};

const Family random_family = {"random numbers", .stages = TO_LINALG, ROWS(rows)};
