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

// Splits each transform of `length` in one row into `radix` shorter ones.
static Tensor run_pass(Builder *b, Tensor blocks, Values row, Tensor roots, int64_t length,
                       Sign sign) {
  int radix = next_radix(length);
  int64_t transforms = roots.shape.at[0].constant / length;
  int64_t stride = length / radix;
  Nest nest = begin_nest(b, SHAPE(fixed(transforms), fixed(stride)), VALUES(blocks.value));
  blocks.value = nest.carried.at[0];
  MlirValue first = s_times(b, nest.at.at[0], 2 * (double)length);
  first = s_add(b, first, s_times(b, nest.at.at[1], 2));
  Values at[MAX_PRIME][2];
  Point x[MAX_PRIME];
  for (int j = 0; j < radix; j++) {
    for (int part = 0; part < 2; part++) {
      MlirValue place = s_plus(b, first, (double)(2 * stride * j + part));
      at[j][part] = COPY(b, VALUES(row.at[0], row.at[1], place, row.at[2]));
    }
    x[j].real = t_extract(b, blocks, at[j][0]);
    x[j].imag = t_extract(b, blocks, at[j][1]);
  }
  butterfly(b, x, radix, sign);
  for (int j = 0; j < radix; j++) {
    if (j > 0 && stride > 1) {
      MlirValue turn = s_times(b, nest.at.at[1], (double)(j * transforms));
      MlirValue root = t_extract(b, roots, VALUES(turn));
      MlirValue cosine = s_real(b, root);
      x[j] = multiply(b, x[j], (Point){cosine, s_imag(b, root)});
    }
    blocks = t_insert(b, blocks, at[j][0], x[j].real);
    blocks = t_insert(b, blocks, at[j][1], x[j].imag);
  }
  return t_carried(blocks, end_nest(b, &nest, VALUES(blocks.value)).at[0]);
}

// A bin lies where its digits, read backwards, point.
static Tensor places_of_bins(Builder *b, int64_t length) {
  Loops loops = begin_map(b, SHAPE(fixed(length)), DTYPE_I64, (Tensors){0});
  MlirValue rest = loop_index(b, 0);
  MlirValue place = s_like(b, rest, 0);
  while (length > 1) {
    int radix = next_radix(length);
    length /= radix;
    MlirValue base = s_like(b, rest, radix);
    place = s_add(b, place, s_times(b, s_rem(b, rest, base), 2 * (double)length));
    rest = s_div(b, rest, base);
  }
  return end_map(b, &loops, s_from_index(b, place, DTYPE_I64));
}

static Spectra transform_in_blocks(Builder *b, Tensor signals, Sign sign) {
  Size rows = signals.shape.at[1];
  Size length = fixed(signals.shape.at[2].constant / 2);
  bool has_few = is_fixed(rows) && rows.constant > 0 && rows.constant < BLOCK_ROWS / 2;
  Size width = has_few ? rows : fixed(BLOCK_ROWS);
  Shape space = SHAPE(signals.shape.at[0], size_ceil_div(b, rows, width), width);
  Size missing = size_sub(b, size_mul(b, space.at[1], width), rows);
  signals = t_pad_zeros(b, signals, (Shape){3}, SHAPE(fixed(0), missing, fixed(0)));
  signals = t_reshape(b, signals, shape_join(b, space, SHAPE(signals.shape.at[2])));
  Tensor blocks = t_transpose_matrices(b, signals);
  Tensor roots = t_roots_of_unity(b, length, length, sign, complex_dtype(blocks.dtype));
  Nest nest = begin_nest(b, space, VALUES(blocks.value));
  blocks.value = nest.carried.at[0];
  for (int64_t rest = length.constant; rest > 1; rest /= next_radix(rest))
    blocks = run_pass(b, blocks, nest.at, roots, rest, sign);
  blocks.value = end_nest(b, &nest, VALUES(blocks.value)).at[0];
  return (Spectra){blocks, places_of_bins(b, length.constant), rows, 1};
}

//===- Long transforms ----------------------------------------------------------------------===//

static int64_t divisor_near_root(int64_t length) {
  int64_t divisor = (int64_t)sqrt((double)length);
  while (length % divisor)
    divisor--;
  return divisor;
}

// Bailey's four steps see a row as a matrix, whose columns and then rows fill the lanes.
Spectra t_spectra(Builder *b, Tensor signals, Sign sign) {
  Size rows = signals.shape.at[1];
  int64_t length = signals.shape.at[2].constant / 2;
  bool has_few = surely(b, rows, LT, fixed(BLOCK_ROWS / 2));
  if (length <= (has_few ? MAX_LENGTH_OF_FEW : MAX_LENGTH))
    return transform_in_blocks(b, signals, sign);
  Size height = fixed(divisor_near_root(length));
  Size width = fixed(length / height.constant);
  Size batch = size_mul(b, signals.shape.at[0], rows);
  Tensor columns = t_reshape(b, signals, SHAPE(batch, height, width, fixed(2)));
  Spectra inner = transform_in_blocks(b, t_flatten(b, t_transpose(b, columns, 1, 2), 2, 4), sign);

  Dtype dtype = complex_dtype(signals.dtype);
  Loops loops = begin_map(b, SHAPE(width, height), dtype, (Tensors){0});
  Values at = loop_indices(b, 2);
  MlirValue root = s_root_of_unity(b, s_mul(b, at.at[0], at.at[1]), fixed(length), sign);
  Tensor twiddles = end_map(b, &loops, s_convert(b, root, DTYPE_C128, dtype));
  loops = begin_map(b, SHAPE(batch, width, height), dtype, TENSORS(twiddles));
  MlirValue bin = read_bin(b, &inner, loop_index(b, 2));
  Tensor turned = t_transpose_matrices(b, end_map(b, &loops, s_mul(b, bin, loops.in[0])));
  Spectra outer = transform_in_blocks(b, t_flatten(b, t_view_as_real(b, turned), 2, 4), sign);
  outer.rows = rows;
  outer.split = height.constant;
  return outer;
}

MlirValue read_bin_part(Builder *b, const Spectra *s, MlirValue bin, MlirValue part) {
  Values at = loop_indices(b, 2);
  if (s->split > 1) {
    at.at[0] = flatten_position(b, at, SHAPE(fixed(1), s->rows));
    Values halves = split_position(b, bin, SHAPE(fixed(1), fixed(s->split)));
    bin = halves.at[0];
    at.at[1] = halves.at[1];
  }
  Values row = split_position(b, at.at[1], SHAPE(fixed(1), s->blocks.shape.at[3]));
  MlirValue place = s_add(b, s_to_index(b, t_extract(b, s->places, VALUES(bin))), part);
  return t_extract(b, s->blocks, VALUES(at.at[0], row.at[0], place, row.at[1]));
}

MlirValue read_bin(Builder *b, const Spectra *s, MlirValue bin) {
  MlirValue real = read_bin_part(b, s, bin, s_like(b, bin, 0));
  return s_complex(b, real, read_bin_part(b, s, bin, s_like(b, bin, 1)));
}

Tensor t_butterflies(Builder *b, Tensor x, Sign sign) {
  Spectra spectra = t_spectra(b, t_flatten(b, t_view_as_real(b, x), 2, 4), sign);
  Loops loops = begin_map(b, x.shape, x.dtype, (Tensors){0});
  return end_map(b, &loops, read_bin(b, &spectra, loop_index(b, 2)));
}
