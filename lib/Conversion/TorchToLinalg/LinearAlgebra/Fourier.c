// Fast Fourier transforms of any length. They run in complex128, whatever the op's dtype.
#include "Conversion/Builders/Nest.h"
#include "Conversion/Lowering.h"

#include <math.h>

// A pass costs as much as its radix, so a fixed length with a larger prime factor is convolved.
enum { MAX_RADIX = 64 };

typedef enum { FORWARD = -1, INVERSE = 1 } Sign;

// exp(2 pi i * sign * numerator / denominator)
static MlirValue root_of_unity(Builder *b, MlirValue numerator, Size denominator, Sign sign) {
  MlirValue turns = s_from_index(b, numerator, DTYPE_F64);
  turns = s_div(b, turns, s_size(b, denominator, DTYPE_F64));
  MlirValue angle = s_times(b, turns, 2 * M_PI * sign);
  MlirValue cosine = s_math(b, "cos", angle);
  return s_complex(b, cosine, s_math(b, "sin", angle));
}

// 4 if it divides `number`, and else the smallest prime that does.
static MlirValue choose_radix(Builder *b, MlirValue number) {
  MlirValue four = s_like(b, number, 4);
  MlirValue two = s_like(b, number, 2);
  MlirValue first = s_select(b, s_is(b, s_rem(b, number, four), EQ, 0), four, two);
  Control search = begin_while(b, VALUES(first));
  begin_do(b, &search, s_is(b, s_rem(b, number, search.carried.at[0]), NE, 0));
  return end_control(b, &search, VALUES(s_plus(b, search.carried.at[0], 1))).at[0];
}

// Complex numbers as two real tensors, which a back end can take a vector at a time.
typedef struct {
  Tensor real, imag;
} Parts;

static Parts end_parts(Builder *b, Loops *loops, Values parts) {
  Tensors tensors = end_loops(b, loops, parts);
  return (Parts){tensors.at[0], tensors.at[1]};
}

static Parts split_parts(Builder *b, Tensor z) {
  Loops loops = begin_maps(b, z.shape, INTS(DTYPE_F64, DTYPE_F64), TENSORS(z));
  MlirValue real = s_real(b, loops.in[0]);
  return end_parts(b, &loops, VALUES(real, s_imag(b, loops.in[0])));
}

static Parts carried_parts(Builder *b, Values carried) {
  Tensor real = t_wrap(b, carried.at[0], DTYPE_F64);
  return (Parts){real, t_carried(real, carried.at[1])};
}

static MlirValue with_open_sizes(Builder *b, Tensor matrix) {
  MlirType type = tensor_type(INTS(DYNAMIC, DYNAMIC), element_of(matrix.value));
  return build_value(b, "tensor.cast", type, VALUES(matrix.value));
}

// One Stockham pass. Each column holds a transform, and each `radix` of them become one that is
// `radix` times as long. Neighbours in a row share their roots, which are `count` apart in the
// table.
static Parts combine_transforms(Builder *b, Parts x, Parts roots, MlirValue radix,
                                MlirValue count) {
  Size length = x.real.shape.at[0];
  Size width = size_of(b, s_div(b, size_value(b, x.real.shape.at[1]), radix));
  Shape shape = SHAPE(size_mul(b, length, size_of(b, radix)), width);
  MlirValue period = size_value(b, roots.real.shape.at[0]);
  MlirValue one = size_value(b, fixed(1));
  Loops loops = begin_maps(b, shape, INTS(DTYPE_F64, DTYPE_F64), (Tensors){0});
  Values at = loop_indices(b, 2);
  MlirValue turn = s_mul(b, at.at[0], count);
  at.at[0] = s_rem(b, at.at[0], size_value(b, length));
  MlirValue real = t_extract(b, x.real, at);
  MlirValue imag = t_extract(b, x.imag, at);

  Control terms = begin_for(b, one, radix, one, VALUES(real, imag));
  MlirValue root = s_rem(b, s_mul(b, terms.counter, turn), period);
  MlirValue cosine = t_extract(b, roots.real, VALUES(root));
  MlirValue sine = t_extract(b, roots.imag, VALUES(root));
  at.at[1] = s_add(b, at.at[1], s_mul(b, terms.counter, size_value(b, width)));
  MlirValue p = t_extract(b, x.real, at);
  MlirValue q = t_extract(b, x.imag, at);
  real = s_add(b, terms.carried.at[0], s_mul(b, p, cosine));
  real = s_sub(b, real, s_mul(b, q, sine));
  imag = s_add(b, terms.carried.at[1], s_mul(b, p, sine));
  imag = s_add(b, imag, s_mul(b, q, cosine));
  return end_parts(b, &loops, end_control(b, &terms, VALUES(real, imag)));
}

// It starts from one row, in which each element is a transform of length 1.
static Tensor transform_by_factors(Builder *b, Tensor rows, Sign sign) {
  Size size = rows.shape.at[1];
  Loops table = begin_map(b, SHAPE(size), rows.dtype, (Tensors){0});
  Parts roots = split_parts(b, end_map(b, &table, root_of_unity(b, loop_index(b, 0), size, sign)));
  Tensor columns = t_transpose(b, rows, 0, 1);
  Parts x = split_parts(b, t_unsqueeze(b, t_ravel(b, columns), 0));

  MlirValue real = with_open_sizes(b, x.real);
  MlirValue imag = with_open_sizes(b, x.imag);
  Control passes = begin_while(b, VALUES(real, imag, size_value(b, size)));
  begin_do(b, &passes, s_is(b, passes.carried.at[2], GT, 1));
  MlirValue radix = choose_radix(b, passes.carried.at[2]);
  MlirValue count = s_div(b, passes.carried.at[2], radix);
  x = combine_transforms(b, carried_parts(b, passes.carried), roots, radix, count);
  x = carried_parts(b, end_control(b, &passes, VALUES(x.real.value, x.imag.value, count)));

  Loops loops = begin_map(b, rows.shape, rows.dtype, (Tensors){0});
  Values at = loop_indices(b, 2);
  real = t_extract(b, x.real, VALUES(at.at[1], at.at[0]));
  imag = t_extract(b, x.imag, VALUES(at.at[1], at.at[0]));
  return end_map(b, &loops, s_complex(b, real, imag));
}

// exp(pi i * sign * k * k / size), where `k` is the distance from either end of `length` elements.
static Tensor chirp(Builder *b, Size size, Size length, Sign sign) {
  Size period = size_times(b, size, 2);
  Loops loops = begin_map(b, SHAPE(length), DTYPE_C128, (Tensors){0});
  MlirValue k = loop_index(b, 0);
  k = s_min(b, k, s_sub(b, size_value(b, length), k));
  MlirValue square = s_mul(b, k, k);
  square = s_rem(b, square, size_value(b, period));
  return end_map(b, &loops, root_of_unity(b, square, period, sign));
}

// Bluestein's algorithm.
static Tensor transform_by_convolution(Builder *b, Tensor rows, Sign sign) {
  Size size = rows.shape.at[1];
  Size padded = fixed(1);
  while (padded.constant / 2 < size.constant)
    padded.constant *= 2;
  Tensor twist = t_slice(b, chirp(b, size, padded, sign), 0, fixed(0), size);
  Tensor kernel = t_unsqueeze(b, chirp(b, size, padded, -sign), 0);
  kernel = transform_by_factors(b, kernel, FORWARD);
  kernel = t_mul(b, kernel, t_float(b, 1 / (double)padded.constant));
  rows = t_mul(b, rows, twist);
  rows = t_pad_zeros(b, rows, (Shape){2}, SHAPE(fixed(0), size_sub(b, padded, size)));
  rows = t_mul(b, transform_by_factors(b, rows, FORWARD), kernel);
  return t_mul(b, t_slice(b, transform_by_factors(b, rows, INVERSE), 1, fixed(0), size), twist);
}

static bool has_large_factor(int64_t number) {
  for (int factor = 2; factor <= MAX_RADIX; factor++)
    while (number % factor == 0)
      number /= factor;
  return number > 1;
}

//===- The ops ------------------------------------------------------------------------------===//

static Tensor transform(Builder *b, const Args *a, Tensor x, int dim, Sign sign) {
  enum { UNSCALED, BY_ROOT, BY_SIZE };
  Size size = x.shape.at[dim];
  require(b, size, GT, fixed(0), "a transformed dim must not be empty");
  require(b, size, LE, fixed(INT32_MAX), "a transformed dim is too long");
  Tensor rows = t_cast(b, t_to_rows(b, x, dim), DTYPE_C128);
  bool convolves = is_fixed(size) && has_large_factor(size.constant);
  rows = (convolves ? transform_by_convolution : transform_by_factors)(b, rows, sign);
  int64_t scaling = arg_int(b, a, "normalization");
  if (scaling < UNSCALED || scaling > BY_SIZE)
    fail(b, "`normalization` must be 0, 1 or 2");
  if (scaling != UNSCALED) {
    MlirValue divisor = s_size(b, size, DTYPE_F64);
    if (scaling == BY_ROOT)
      divisor = s_math(b, "sqrt", divisor);
    rows = t_mul(b, rows, t_number(s_over(b, 1, divisor), DTYPE_F64));
  }
  return t_from_rows(b, rows, x.shape, dim);
}

static Tensor transform_dims(Builder *b, const Args *a, Tensor x, Dims dims, Sign sign) {
  for (int d = 0; d < x.shape.rank; d++)
    if (has_dim(dims, d))
      x = transform(b, a, x, d, sign);
  return x;
}

typedef struct {
  Tensor x;
  Dims dims;
  int last; // as the op lists them: a real signal's spectrum is halved along it
} Signal;

static Signal read_signal(Builder *b, const Args *a, unsigned takes) {
  Tensor x = arg_tensor(b, a, "self");
  require_dtype(b, x.dtype, takes);
  require_dtype(b, complex_dtype(x.dtype), COMPLEXES);
  Ints dims = arg_ints(b, a, "dim");
  Signal signal = {x, wrap_dims(b, dims, x.shape.rank), -1};
  if (signal.dims)
    signal.last = wrap_dim(b, dims.at[dims.count - 1], x.shape.rank);
  return signal;
}

static Size half_size(Builder *b, Size size) {
  return size_plus(b, size_div(b, size, fixed(2)), 1);
}

static Signal read_halved_signal(Builder *b, const Args *a, unsigned takes) {
  Signal signal = read_signal(b, a, takes);
  if (signal.last < 0)
    fail(b, "it must transform at least one dim");
  signal.dims &= ~one_dim(signal.last);
  return signal;
}

static Tensor complex_to_complex(Builder *b, const Args *a) {
  Signal s = read_signal(b, a, COMPLEXES);
  Sign sign = arg_flag(b, a, "forward") ? FORWARD : INVERSE;
  return t_cast(b, transform_dims(b, a, s.x, s.dims, sign), s.x.dtype);
}

static Tensor real_to_complex(Builder *b, const Args *a) {
  Signal s = read_halved_signal(b, a, FLOATS);
  Tensor x = transform(b, a, s.x, s.last, FORWARD);
  if (arg_flag(b, a, "onesided"))
    x = t_slice(b, x, s.last, fixed(0), half_size(b, x.shape.at[s.last]));
  return t_cast(b, transform_dims(b, a, x, s.dims, FORWARD), complex_dtype(s.x.dtype));
}

static Tensor complex_to_real(Builder *b, const Args *a) {
  Signal s = read_halved_signal(b, a, COMPLEXES);
  Size size = arg_shape(b, a, "last_dim_size").at[0];
  require(b, half_size(b, size), LE, s.x.shape.at[s.last],
          "the input must hold half of the spectrum");
  Tensor half = transform_dims(b, a, s.x, s.dims, INVERSE);
  Shape shape = half.shape;
  shape.at[s.last] = size;

  Loops loops = begin_map(b, shape, half.dtype, (Tensors){0});
  Values at = loop_indices(b, shape.rank);
  MlirValue mirrored = s_sub(b, size_value(b, size), at.at[s.last]);
  MlirValue is_stored = s_compare(b, LE, at.at[s.last], mirrored);
  at.at[s.last] = s_min(b, at.at[s.last], mirrored);
  MlirValue z = t_extract(b, half, at);
  Tensor whole = end_map(b, &loops, s_select(b, is_stored, z, s_conj(b, z)));
  return t_cast(b, transform(b, a, whole, s.last, INVERSE), real_dtype(s.x.dtype));
}

static const Lowering rows[] = {
    {"aten._fft_c2c", .lower = complex_to_complex},
    {"aten._fft_r2c", .lower = real_to_complex},
    {"aten._fft_c2r", .lower = complex_to_real},
};

const Family fourier_family = {"Fourier transforms", .stages = TO_LINALG, ROWS(rows)};
