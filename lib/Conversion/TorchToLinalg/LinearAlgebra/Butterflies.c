// The Cooley-Tukey algorithm, in place, by decimation in frequency. Rows are transposed into
// blocks, so that a vector's lanes hold different rows, and a block stays in the cache for all its
// passes.
#include "Conversion/TorchToLinalg/LinearAlgebra/Butterflies.h"

#include <math.h>

enum {
  BLOCK_ROWS = 16,
  MAX_RADIX = 8, // whose values fit the registers; only a prime may be larger
  MAX_PRIME = 13,
  MAX_LENGTH = 4096, // whose block fits the second-level cache
  MAX_LENGTH_OF_FEW = 256,
};

MlirValue s_root_of_unity(Builder *b, MlirValue numerator, Size denominator, Sign sign) {
  MlirValue turns = s_from_index(b, numerator, DTYPE_F64);
  turns = s_div(b, turns, s_size(b, denominator, DTYPE_F64));
  MlirValue angle = s_times(b, turns, 2 * M_PI * sign);
  MlirValue cosine = s_math(b, "cos", angle);
  return s_complex(b, cosine, s_math(b, "sin", angle));
}

Tensor t_roots_of_unity(Builder *b, Size count, Size denominator, Sign sign, Dtype dtype) {
  Loops loops = begin_map(b, SHAPE(count), dtype, (Tensors){0});
  MlirValue root = s_root_of_unity(b, loop_index(b, 0), denominator, sign);
  return end_map(b, &loops, s_convert(b, root, DTYPE_C128, dtype));
}

bool has_butterflies(Size length) {
  int64_t rest = is_fixed(length) ? length.constant : 0;
  for (int factor = 2; rest > 0 && factor <= MAX_PRIME; factor++)
    while (rest % factor == 0)
      rest /= factor;
  return rest == 1;
}

bool has_few_rows(Builder *b, Tensor x) {
  return surely(b, x.shape.at[1], LT, fixed(BLOCK_ROWS / 2));
}

//===- One butterfly ------------------------------------------------------------------------===//

typedef struct {
  MlirValue real, imag;
} Point;

static Point combine(Builder *b, MlirValue (*op)(Builder *, MlirValue, MlirValue), Point x,
                     Point y) {
  MlirValue real = op(b, x.real, y.real);
  return (Point){real, op(b, x.imag, y.imag)};
}

static Point multiply(Builder *b, Point x, Point y) {
  MlirValue real = s_fma(b, x.real, y.real, s_neg(b, s_mul(b, x.imag, y.imag)));
  return (Point){real, s_fma(b, x.real, y.imag, s_mul(b, x.imag, y.real))};
}

// Subtracting from 0 turns no zero into -0, whose angle would differ.
static Point quarter_turn(Builder *b, Point x, Sign sign) {
  return sign == INVERSE ? (Point){s_from(b, 0, x.imag), x.real}
                         : (Point){x.imag, s_from(b, 0, x.real)};
}

// Times exp(2 pi i * sign * step / steps), for less than half a turn.
static Point rotate(Builder *b, Point x, int step, int steps, Sign sign) {
  if (step == 0 || 4 * step == steps)
    return step ? quarter_turn(b, x, sign) : x;
  double angle = 2 * M_PI * sign * step / steps;
  MlirValue cosine = s_like(b, x.real, cos(angle));
  return multiply(b, x, (Point){cosine, s_like(b, x.real, sin(angle))});
}

// `sum + factor * x`, where the sum may be null.
static Point add_multiple(Builder *b, Point sum, double factor, Point x) {
  MlirValue number = s_like(b, x.real, factor);
  if (!sum.real.ptr)
    return combine(b, s_mul, x, (Point){number, number});
  MlirValue real = s_fma(b, x.real, number, sum.real);
  return (Point){real, s_fma(b, x.imag, number, sum.imag)};
}

// Points that lie opposite share their cosines, and their sines but for the sign.
static void odd_butterfly(Builder *b, Point *x, int radix, Sign sign) {
  Point sums[MAX_PRIME];
  Point differences[MAX_PRIME];
  Point first = x[0];
  for (int j = 1; 2 * j < radix; j++) {
    sums[j] = combine(b, s_add, x[j], x[radix - j]);
    differences[j] = combine(b, s_sub, x[j], x[radix - j]);
    x[0] = combine(b, s_add, x[0], sums[j]);
  }
  for (int k = 1; 2 * k < radix; k++) {
    Point even = first;
    Point odd = {0};
    for (int j = 1; 2 * j < radix; j++) {
      double angle = 2 * M_PI * sign * (j * k % radix) / radix;
      even = add_multiple(b, even, cos(angle), sums[j]);
      odd = add_multiple(b, odd, sin(angle), differences[j]);
    }
    x[k].real = s_sub(b, even.real, odd.imag);
    x[k].imag = s_add(b, even.imag, odd.real);
    x[radix - k].real = s_add(b, even.real, odd.imag);
    x[radix - k].imag = s_sub(b, even.imag, odd.real);
  }
}

// The discrete Fourier transform of a few points.
static void butterfly(Builder *b, Point *x, int radix, Sign sign) {
  if (radix % 2) {
    odd_butterfly(b, x, radix, sign);
    return;
  }
  int half = radix / 2;
  Point halves[2][MAX_PRIME];
  for (int j = 0; j < half; j++) {
    halves[0][j] = combine(b, s_add, x[j], x[half + j]);
    halves[1][j] = rotate(b, combine(b, s_sub, x[j], x[half + j]), j, radix, sign);
  }
  for (int side = 0; side < 2; side++) {
    butterfly(b, halves[side], half, sign);
    for (int j = 0; j < half; j++)
      x[2 * j + side] = halves[side][j];
  }
}

//===- Passes -------------------------------------------------------------------------------===//

static int next_radix(int64_t length) {
  for (int radix = MAX_RADIX; radix > 1; radix--)
    if (length % radix == 0)
      return radix;
  int prime = MAX_RADIX + 1;
  while (length % prime)
    prime++;
  return prime;
}

static MlirValue place_of_part(Builder *b, const Spectra *s, MlirValue point, MlirValue part) {
  if (s->order == INTERLEAVED)
    return s_add(b, s_times(b, point, 2), part);
  return s_add(b, point, s_mul(b, part, size_value(b, s->roots.shape.at[0])));
}

// Splits each transform of `length` in one row into `radix` shorter ones.
static Tensor run_pass(Builder *b, const Spectra *s, Values row, MlirValue length, int radix,
                       Sign sign) {
  Tensor blocks = s->blocks;
  MlirValue zero = s_like(b, length, 0);
  MlirValue one = s_like(b, length, 1);
  MlirValue transforms = s_div(b, size_value(b, s->roots.shape.at[0]), length);
  MlirValue stride = s_div(b, length, s_like(b, length, radix));
  int64_t known = 0;
  bool is_last = constant_int(stride, &known) && known == 1;
  Nest nest = {.carried = VALUES(blocks.value)};
  nest_loop(b, &nest, zero, transforms, one);
  nest_loop(b, &nest, zero, stride, one);
  blocks.value = nest.carried.at[0];
  MlirValue first = s_add(b, s_mul(b, nest.at.at[0], length), nest.at.at[1]);
  Values at[MAX_PRIME][2];
  Point x[MAX_PRIME];
  for (int j = 0; j < radix; j++) {
    MlirValue point = s_add(b, first, s_times(b, stride, j));
    for (int part = 0; part < 2; part++) {
      MlirValue place = place_of_part(b, s, point, part ? one : zero);
      at[j][part] = COPY(b, VALUES(row.at[0], row.at[1], place, row.at[2]));
    }
    x[j].real = t_extract(b, blocks, at[j][0]);
    x[j].imag = t_extract(b, blocks, at[j][1]);
  }
  butterfly(b, x, radix, sign);
  for (int j = 0; j < radix; j++) {
    if (j > 0 && !is_last) {
      MlirValue turn = s_times(b, s_mul(b, nest.at.at[1], transforms), j);
      MlirValue root = t_extract(b, s->roots, VALUES(turn));
      MlirValue cosine = s_real(b, root);
      x[j] = multiply(b, x[j], (Point){cosine, s_imag(b, root)});
    }
    blocks = t_insert(b, blocks, at[j][0], x[j].real);
    blocks = t_insert(b, blocks, at[j][1], x[j].imag);
  }
  return t_carried(blocks, end_nest(b, &nest, VALUES(blocks.value)).at[0]);
}

// So many passes of one radix, of which the first splits transforms of `length`.
typedef struct {
  int radix;
  MlirValue count, length;
} Passes;

typedef struct {
  LIST(Passes) passes;
  MlirValue rest; // the length of the transforms that they leave
} Plan;

// A dynamic length tries each of the small radices as often as it goes.
static Plan plan_passes(Builder *b, Size length) {
  static const int radices[] = {8, 4, 2, 3, 5, 7};
  Plan plan = {.rest = size_value(b, length)};
  MlirValue zero = size_value(b, fixed(0));
  for (int64_t rest = length.constant; is_fixed(length) && rest > 1; rest /= next_radix(rest)) {
    PUSH(b, plan.passes, (Passes){next_radix(rest), .length = plan.rest});
    plan.rest = size_value(b, fixed(rest / next_radix(rest)));
  }
  for (int i = 0; i < COUNT(radices) && !is_fixed(length); i++) {
    MlirValue radix = size_value(b, fixed(radices[i]));
    Control loop = begin_while(b, VALUES(plan.rest, zero));
    begin_do(b, &loop, s_is(b, s_rem(b, loop.carried.at[0], radix), EQ, 0));
    MlirValue rest = s_div(b, loop.carried.at[0], radix);
    Values found = end_control(b, &loop, VALUES(rest, s_plus(b, loop.carried.at[1], 1)));
    PUSH(b, plan.passes, (Passes){radices[i], found.at[1], plan.rest});
    plan.rest = found.at[0];
  }
  return plan;
}

// Opens the loop over some passes, unless there is just one, and gives the current one's length.
static MlirValue begin_passes(Builder *b, Nest *nest, Passes p) {
  if (!p.count.ptr)
    return p.length;
  MlirValue zero = s_like(b, p.count, 0);
  nest_loop(b, nest, zero, p.count, s_like(b, p.count, 1));
  MlirValue done = s_from_index(b, nest->at.at[0], DTYPE_I64);
  MlirValue power = s_binary(b, "math.ipowi", s_like(b, done, p.radix), done);
  return s_div(b, p.length, s_to_index(b, power));
}

// A bin lies where its digits, read backwards, point.
static Tensor places_of_bins(Builder *b, Size length, const Plan *plan) {
  Loops loops = begin_map(b, SHAPE(length), DTYPE_I64, (Tensors){0});
  MlirValue bin = loop_index(b, 0);
  Values state = VALUES(bin, s_like(b, bin, 0));
  for (int i = 0; i < plan->passes.count; i++) {
    Nest nest = {.carried = state};
    MlirValue radix = s_like(b, bin, plan->passes.at[i].radix);
    MlirValue stride = s_div(b, begin_passes(b, &nest, plan->passes.at[i]), radix);
    MlirValue digit = s_rem(b, nest.carried.at[0], radix);
    MlirValue place = s_add(b, nest.carried.at[1], s_mul(b, digit, stride));
    state = end_nest(b, &nest, VALUES(s_div(b, nest.carried.at[0], radix), place));
    state = COPY(b, state);
  }
  return end_map(b, &loops, s_from_index(b, state.at[1], DTYPE_I64));
}

static Spectra transform_in_blocks(Builder *b, Tensor signals, PartOrder order, Sign sign) {
  Size rows = signals.shape.at[1];
  Size length = size_div(b, signals.shape.at[2], fixed(2));
  Size width =
      has_few_rows(b, signals) && is_fixed(rows) && rows.constant ? rows : fixed(BLOCK_ROWS);
  Shape space = SHAPE(signals.shape.at[0], size_ceil_div(b, rows, width), width);
  Size missing = size_sub(b, size_mul(b, space.at[1], width), rows);
  signals = t_pad_zeros(b, signals, (Shape){3}, SHAPE(fixed(0), missing, fixed(0)));
  signals = t_reshape(b, signals, shape_join(b, space, SHAPE(signals.shape.at[2])));
  Spectra s = {t_transpose_matrices(b, signals), .order = order, .rows = rows, .split = 1};
  s.roots = t_roots_of_unity(b, length, length, sign, complex_dtype(signals.dtype));
  Plan plan = plan_passes(b, length);
  s.places = places_of_bins(b, length, &plan);
  s.rest = plan.rest;
  Nest row = begin_nest(b, space, VALUES(s.blocks.value));
  s.blocks.value = row.carried.at[0];
  for (int i = 0; i < plan.passes.count; i++) {
    Nest nest = {.carried = VALUES(s.blocks.value)};
    MlirValue current = begin_passes(b, &nest, plan.passes.at[i]);
    s.blocks.value = nest.carried.at[0];
    s.blocks = run_pass(b, &s, row.at, current, plan.passes.at[i].radix, sign);
    s.blocks.value = end_nest(b, &nest, VALUES(s.blocks.value)).at[0];
  }
  s.blocks.value = end_nest(b, &row, VALUES(s.blocks.value)).at[0];
  return s;
}

static Tensor planar(Builder *b, Tensor x) {
  Tensor real = t_apply(b, "aten.real", TENSORS(x));
  return t_cat(b, TENSORS(real, t_apply(b, "aten.imag", TENSORS(x))), 2);
}

static Tensor interleaved(Builder *b, Tensor x) {
  Tensor column = t_unsqueeze(b, x, 3);
  Loops loops =
      begin_map(b, shape_insert(b, x.shape, 3, fixed(2)), real_dtype(x.dtype), TENSORS(column));
  MlirValue real = s_real(b, loops.in[0]);
  MlirValue imag = s_imag(b, loops.in[0]);
  MlirValue part = s_select(b, s_is(b, loop_index(b, 3), EQ, 0), real, imag);
  return t_flatten(b, end_map(b, &loops, part), 2, 4);
}

//===- Long transforms ----------------------------------------------------------------------===//

static int64_t divisor_near_root(int64_t length) {
  int64_t divisor = (int64_t)sqrt((double)length);
  while (length % divisor)
    divisor--;
  return divisor;
}

// Bailey's four steps see a row as a matrix, whose columns and then rows fill the lanes.
Spectra t_spectra(Builder *b, Tensor signals, PartOrder order, Sign sign) {
  Size rows = signals.shape.at[1];
  int64_t length = signals.shape.at[2].constant / 2;
  if (!is_fixed(signals.shape.at[2]) ||
      length <= (has_few_rows(b, signals) ? MAX_LENGTH_OF_FEW : MAX_LENGTH))
    return transform_in_blocks(b, signals, order, sign);
  Size height = fixed(divisor_near_root(length));
  Size width = fixed(length / height.constant);
  Size batch = size_mul(b, signals.shape.at[0], rows);
  Tensor columns = order == PLANAR ? t_reshape(b, signals, SHAPE(batch, fixed(2), height, width))
                                   : t_reshape(b, signals, SHAPE(batch, height, width, fixed(2)));
  columns = t_move_dim(b, columns, order == PLANAR ? 3 : 2, 1);
  Spectra inner = transform_in_blocks(b, t_flatten(b, columns, 2, 4), order, sign);

  Dtype dtype = complex_dtype(signals.dtype);
  Loops loops = begin_map(b, SHAPE(height, width), dtype, (Tensors){0});
  Values at = loop_indices(b, 2);
  MlirValue root = s_root_of_unity(b, s_mul(b, at.at[0], at.at[1]), fixed(length), sign);
  Tensor twiddles = end_map(b, &loops, s_convert(b, root, DTYPE_C128, dtype));
  loops = begin_map(b, SHAPE(batch, width, height), dtype, (Tensors){0});
  at = loop_indices(b, 3);
  MlirValue bin = read_bin(b, &inner, at.at[2]);
  MlirValue twiddle = t_extract(b, twiddles, VALUES(at.at[2], at.at[1]));
  Tensor turned = t_transpose_matrices(b, end_map(b, &loops, s_mul(b, bin, twiddle)));
  Spectra outer = transform_in_blocks(b, planar(b, turned), PLANAR, sign);
  outer.rows = rows;
  outer.split = height.constant;
  return outer;
}

// The batch, the block of rows, the point and the row in the block.
static Values locate_bin(Builder *b, const Spectra *s, MlirValue bin) {
  Values at = loop_indices(b, 2);
  if (s->split > 1) {
    at.at[0] = flatten_position(b, at, SHAPE(fixed(1), s->rows));
    Values halves = split_position(b, bin, SHAPE(fixed(1), fixed(s->split)));
    bin = halves.at[0];
    at.at[1] = halves.at[1];
  }
  Values row = split_position(b, at.at[1], SHAPE(fixed(1), s->blocks.shape.at[3]));
  MlirValue point = s_to_index(b, t_extract(b, s->places, VALUES(bin)));
  return COPY(b, VALUES(at.at[0], row.at[0], point, row.at[1]));
}

static MlirValue read_part(Builder *b, const Spectra *s, Values at, MlirValue part) {
  return t_extract(b, s->blocks, position_with(b, at, 2, place_of_part(b, s, at.at[2], part)));
}

static MlirValue read_point(Builder *b, const Spectra *s, Values at) {
  MlirValue real = read_part(b, s, at, s_like(b, at.at[2], 0));
  return s_complex(b, real, read_part(b, s, at, s_like(b, at.at[2], 1)));
}

MlirValue read_bin_part(Builder *b, const Spectra *s, MlirValue bin, MlirValue part) {
  return read_part(b, s, locate_bin(b, s, bin), part);
}

MlirValue read_bin(Builder *b, const Spectra *s, MlirValue bin) {
  return read_point(b, s, locate_bin(b, s, bin));
}

// What the passes leave of a dynamic length is summed term by term, in complex128.
static MlirValue finish_bin(Builder *b, const Spectra *s, MlirValue bin) {
  Dtype dtype = s->roots.dtype;
  MlirValue step = s_div(b, size_value(b, s->roots.shape.at[0]), s->rest);
  Values at = locate_bin(b, s, bin);
  MlirValue first = read_point(b, s, at);
  Control is_done = begin_if(b, s_is(b, s->rest, EQ, 1), TYPES(type_of(first)));
  begin_else(b, &is_done, VALUES(first));
  first = s_convert(b, first, dtype, DTYPE_C128);
  MlirValue one = s_like(b, bin, 1);
  Control terms = begin_for(b, one, s->rest, one, VALUES(first));
  MlirValue term = read_point(b, s, position_with(b, at, 2, s_add(b, at.at[2], terms.counter)));
  MlirValue turn = s_rem(b, s_mul(b, terms.counter, s_div(b, bin, step)), s->rest);
  term = s_mul(b, term, t_extract(b, s->roots, VALUES(s_mul(b, turn, step))));
  MlirValue sum = s_add(b, terms.carried.at[0], s_convert(b, term, dtype, DTYPE_C128));
  sum = s_convert(b, end_control(b, &terms, VALUES(sum)).at[0], DTYPE_C128, dtype);
  return end_control(b, &is_done, VALUES(sum)).at[0];
}

Tensor t_butterflies(Builder *b, Tensor x, Sign sign) {
  Spectra spectra = t_spectra(b, interleaved(b, x), INTERLEAVED, sign);
  Loops loops = begin_map(b, x.shape, x.dtype, (Tensors){0});
  MlirValue bin = loop_index(b, 2);
  return end_map(b, &loops, (is_fixed(x.shape.at[2]) ? read_bin : finish_bin)(b, &spectra, bin));
}
