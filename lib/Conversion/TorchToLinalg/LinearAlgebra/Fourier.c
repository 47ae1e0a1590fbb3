// Fourier transforms of any length. Each works on a tensor of [batch, rows, length].
#include "Conversion/Lowering.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/Butterflies.h"

//===- Few rows of a dynamic length, in complex128 ------------------------------------------===//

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
  Parts roots = split_parts(b, t_roots_of_unity(b, size, size, sign, rows.dtype));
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

//===- Fixed lengths with a large factor ---------------------------------------------------===//

// exp(pi i * sign * k * k / size), where `k` is the distance from either end of `length` elements.
static Tensor chirp(Builder *b, Size size, Size length, Sign sign) {
  Size period = size_times(b, size, 2);
  Loops loops = begin_map(b, SHAPE(length), DTYPE_C128, (Tensors){0});
  MlirValue k = loop_index(b, 0);
  k = s_min(b, k, s_sub(b, size_value(b, length), k));
  MlirValue square = s_mul(b, k, k);
  square = s_rem(b, square, size_value(b, period));
  return end_map(b, &loops, s_root_of_unity(b, square, period, sign));
}

// Bluestein's algorithm.
static Tensor transform_by_convolution(Builder *b, Tensor x, Sign sign) {
  Size size = x.shape.at[2];
  Size padded = fixed(1);
  while (padded.constant / 2 < size.constant)
    padded.constant *= 2;
  Tensor twist = t_cast(b, t_slice(b, chirp(b, size, padded, sign), 0, fixed(0), size), x.dtype);
  Tensor kernel = t_reshape(b, chirp(b, size, padded, -sign), SHAPE(fixed(1), fixed(1), padded));
  kernel = t_butterflies(b, kernel, FORWARD);
  kernel = t_cast(b, t_mul(b, kernel, t_float(b, 1 / (double)padded.constant)), x.dtype);
  x = t_mul(b, x, twist);
  x = t_pad_zeros(b, x, (Shape){3}, SHAPE(fixed(0), fixed(0), size_sub(b, padded, size)));
  x = t_mul(b, t_butterflies(b, x, FORWARD), kernel);
  return t_mul(b, t_slice(b, t_butterflies(b, x, INVERSE), 2, fixed(0), size), twist);
}

static Tensor transform_complex(Builder *b, Tensor x, Sign sign) {
  Size size = x.shape.at[2];
  if (is_fixed(size))
    return (has_butterflies(size) ? t_butterflies : transform_by_convolution)(b, x, sign);
  if (!has_few_rows(b, x))
    return t_butterflies(b, x, sign);
  Tensor rows = t_cast(b, t_flatten(b, x, 0, 2), DTYPE_C128);
  return t_cast(b, t_reshape(b, transform_by_factors(b, rows, sign), x.shape), x.dtype);
}

//===- Real signals -------------------------------------------------------------------------===//
// One of even length is transformed as a complex one of half the length, whose real parts are its
// even elements.

static Size half_size(Builder *b, Size size) {
  return size_plus(b, size_div(b, size, fixed(2)), 1);
}

static bool can_halve(Size size) { return has_butterflies(size) && size.constant % 2 == 0; }

// Between the two spectra, in either direction, from a bin and the one opposite it.
static MlirValue untangle(Builder *b, MlirValue bin, MlirValue opposite, MlirValue root,
                          Sign sign) {
  opposite = s_conj(b, opposite);
  MlirValue even = s_add(b, bin, opposite);
  MlirValue odd = s_mul(b, s_sub(b, bin, opposite), root);
  MlirValue real = s_real(b, even);
  real = (sign == INVERSE ? s_sub : s_add)(b, real, s_imag(b, odd));
  MlirValue imag = s_imag(b, even);
  return s_complex(b, real, (sign == INVERSE ? s_add : s_sub)(b, imag, s_real(b, odd)));
}

static Tensor transform_real(Builder *b, Tensor x) {
  Size size = x.shape.at[2];
  Shape shape = SHAPE(x.shape.at[0], x.shape.at[1], half_size(b, size));
  Dtype dtype = complex_dtype(x.dtype);
  if (!can_halve(size))
    return t_slice(b, transform_complex(b, t_cast(b, x, dtype), FORWARD), 2, fixed(0), shape.at[2]);
  Spectra spectra = t_spectra(b, x, INTERLEAVED, FORWARD);
  Tensor roots = t_roots_of_unity(b, shape.at[2], size, FORWARD, dtype);
  Loops loops = begin_map(b, shape, dtype, TENSORS(roots));
  MlirValue half = size_value(b, fixed(size.constant / 2));
  MlirValue k = s_rem(b, loop_index(b, 2), half);
  MlirValue bin = read_bin(b, &spectra, k);
  MlirValue opposite = read_bin(b, &spectra, s_rem(b, s_sub(b, half, k), half));
  MlirValue z = untangle(b, bin, opposite, loops.in[0], FORWARD);
  MlirValue real = s_times(b, s_real(b, z), 0.5);
  MlirValue imag = s_times(b, s_imag(b, z), 0.5);
  return end_map(b, &loops, s_complex(b, real, s_unless(b, s_is(b, k, EQ, 0), 0, imag)));
}

static MlirValue read_column(Builder *b, Tensor x, MlirValue column) {
  Values at = loop_indices(b, 2);
  PUSH(b, at, column);
  return t_extract(b, x, at);
}

// The whole spectrum is transformed.
static Tensor invert_mirrored(Builder *b, Tensor half, Shape shape) {
  Loops loops = begin_map(b, shape, half.dtype, (Tensors){0});
  MlirValue k = loop_index(b, 2);
  MlirValue mirrored = s_sub(b, size_value(b, shape.at[2]), k);
  MlirValue is_stored = s_compare(b, LE, k, mirrored);
  MlirValue z = read_column(b, half, s_min(b, k, mirrored));
  Tensor whole = end_map(b, &loops, s_select(b, is_stored, z, s_conj(b, z)));
  return t_cast(b, transform_complex(b, whole, INVERSE), real_dtype(half.dtype));
}

static Tensor invert_real(Builder *b, Tensor half, Size size) {
  Shape shape = SHAPE(half.shape.at[0], half.shape.at[1], size);
  if (!can_halve(size))
    return invert_mirrored(b, half, shape);
  Shape pairs = SHAPE(fixed(size.constant / 2), fixed(2));
  Tensor roots = t_roots_of_unity(b, pairs.at[0], size, INVERSE, half.dtype);
  Loops loops = begin_map(b, shape, real_dtype(half.dtype), (Tensors){0});
  Values at = split_position(b, loop_index(b, 2), pairs);
  MlirValue ends[] = {at.at[0], s_sub(b, size_value(b, pairs.at[0]), at.at[0])};
  for (int i = 0; i < 2; i++) { // the first bin and the last count as real
    MlirValue z = read_column(b, half, ends[i]);
    MlirValue imag = s_imag(b, z);
    imag = s_unless(b, s_is(b, loop_index(b, 2), LT, 2), 0, imag);
    ends[i] = s_complex(b, s_real(b, z), imag);
  }
  MlirValue z = untangle(b, ends[0], ends[1], t_extract(b, roots, VALUES(at.at[0])), INVERSE);
  MlirValue real = s_real(b, z);
  MlirValue imag = s_imag(b, z);
  Tensor signals = end_map(b, &loops, s_select(b, s_is(b, at.at[1], EQ, 0), real, imag));

  Spectra spectra = t_spectra(b, signals, INTERLEAVED, INVERSE);
  loops = begin_map(b, shape, signals.dtype, (Tensors){0});
  at = split_position(b, loop_index(b, 2), pairs);
  return end_map(b, &loops, read_bin_part(b, &spectra, at.at[0], at.at[1]));
}

//===- The ops ------------------------------------------------------------------------------===//

// The rows are the last of the other dims, if it is long. A vector of rows is then a vector in the
// tensor too, whatever the other sizes are.
static Tensor to_batches(Builder *b, Tensor x, int dim, Size size) {
  enum { MANY_ROWS = 40 };
  require(b, size, GT, fixed(0), "a transformed dim must not be empty");
  require(b, size, LE, fixed(INT32_MAX), "a transformed dim is too long");
  Shape others = shape_without(x.shape, one_dim(dim));
  bool is_long = others.rank && !surely(b, others.at[others.rank - 1], LT, fixed(MANY_ROWS));
  int first = is_long ? others.rank - 1 : 0;
  Size batch = shape_count(b, shape_head(others, first));
  Shape shape = SHAPE(batch, shape_count(b, shape_tail(others, first)), x.shape.at[dim]);
  return t_reshape(b, t_move_dim(b, x, dim, x.shape.rank - 1), shape);
}

// Scales the result of a transform of `size`, and gives it the other dims of `shape`.
static Tensor from_batches(Builder *b, const Args *a, Tensor x, Size size, Shape shape, int dim) {
  enum { UNSCALED, BY_ROOT, BY_SIZE };
  int64_t scaling = arg_int(b, a, "normalization");
  if (scaling < UNSCALED || scaling > BY_SIZE)
    fail(b, "`normalization` must be 0, 1 or 2");
  if (scaling != UNSCALED) {
    MlirValue divisor = s_size(b, size, DTYPE_F64);
    if (scaling == BY_ROOT)
      divisor = s_math(b, "sqrt", divisor);
    x = t_mul(b, x, t_number(s_over(b, 1, divisor), DTYPE_F64));
  }
  Shape lines = shape_without(shape, one_dim(dim));
  shape_push(b, &lines, x.shape.at[2]);
  return t_move_dim(b, t_reshape(b, x, lines), shape.rank - 1, dim);
}

static Tensor transform_dims(Builder *b, const Args *a, Tensor x, Dims dims, Sign sign) {
  for (int d = 0; d < x.shape.rank; d++)
    if (has_dim(dims, d)) {
      Tensor batches = transform_complex(b, to_batches(b, x, d, x.shape.at[d]), sign);
      x = from_batches(b, a, batches, x.shape.at[d], x.shape, d);
    }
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
  Signal signal = {t_widen(b, x), wrap_dims(b, dims, x.shape.rank), -1};
  if (signal.dims)
    signal.last = wrap_dim(b, dims.at[dims.count - 1], x.shape.rank);
  return signal;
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
  return transform_dims(b, a, s.x, s.dims, sign);
}

static Tensor real_to_complex(Builder *b, const Args *a) {
  Signal s = read_halved_signal(b, a, FLOATS);
  if (!arg_flag(b, a, "onesided"))
    return transform_dims(b, a, t_cast(b, s.x, complex_dtype(s.x.dtype)), s.dims | one_dim(s.last),
                          FORWARD);
  Size size = s.x.shape.at[s.last];
  Tensor half = transform_real(b, to_batches(b, s.x, s.last, size));
  return transform_dims(b, a, from_batches(b, a, half, size, s.x.shape, s.last), s.dims, FORWARD);
}

static Tensor complex_to_real(Builder *b, const Args *a) {
  Signal s = read_halved_signal(b, a, COMPLEXES);
  Size size = arg_shape(b, a, "last_dim_size").at[0];
  require(b, half_size(b, size), LE, s.x.shape.at[s.last],
          "the input must hold half of the spectrum");
  Tensor half = transform_dims(b, a, s.x, s.dims, INVERSE);
  Tensor x = invert_real(b, to_batches(b, half, s.last, size), size);
  return from_batches(b, a, x, size, half.shape, s.last);
}

static const Lowering rows[] = {
    {"aten._fft_c2c", .lower = complex_to_complex},
    {"aten._fft_r2c", .lower = real_to_complex},
    {"aten._fft_c2r", .lower = complex_to_real},
};

const Family fourier_family = {"Fourier transforms", .stages = TO_LINALG, ROWS(rows)};
