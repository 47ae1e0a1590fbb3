// Resizes images, one dim at a time. Coordinates are rounded as PyTorch's CPU kernels round them.
#include "Conversion/TorchToLinalg/NN/Interpolation.h"
#include "Conversion/Lowering.h"

#include <math.h>

// How one dim is resized.
typedef struct {
  int dim;
  Size from, to;
  double factor;            // which the program gave in place of `to / from`; else 0
  MlirValue runtime_factor; // an f64 that takes its place, or null
  bool aligns_corners;
  Size height_plus_width; // the output's height plus its width: see `is_small_image`
} ResizedDim;

typedef struct {
  const char *ops;
  Tensor (*resize)(Builder *b, Tensor x, const ResizedDim *axis, int variant);
  int variant; // the number of taps, or the point that `pick_nearest` starts from
} ResizeOp;

// The distance between output elements, in input elements.
static MlirValue spacing(Builder *b, const ResizedDim *axis, Dtype dtype) {
  if (axis->aligns_corners) {
    MlirValue gaps = s_size(b, size_plus(b, axis->to, -1), dtype);
    MlirValue ratio = s_div(b, s_size(b, size_plus(b, axis->from, -1), dtype), gaps);
    MlirValue has_gaps = size_compare(b, axis->to, GT, fixed(1));
    return s_select(b, has_gaps, ratio, s_like(b, ratio, 0));
  }
  if (axis->factor > 0)
    return s_float(b, dtype_type(b, dtype), 1 / axis->factor);
  MlirValue from = s_size(b, axis->from, dtype);
  MlirValue ratio = s_div(b, from, s_size(b, axis->to, dtype));
  if (!axis->runtime_factor.ptr)
    return ratio;
  MlirValue given = s_convert(b, s_over(b, 1, axis->runtime_factor), DTYPE_F64, dtype);
  return s_select(b, s_is(b, axis->runtime_factor, GT, 0), given, ratio);
}

static MlirValue source_point(Builder *b, const ResizedDim *axis, MlirValue index, Dtype dtype) {
  MlirValue step = spacing(b, axis, dtype);
  MlirValue point = s_from_index(b, index, dtype);
  if (axis->aligns_corners)
    return s_mul(b, step, point);
  point = s_plus(b, point, 0.5);
  return s_fma(b, step, point, s_like(b, point, -0.5));
}

// PyTorch rounds every coordinate to float32 before it takes the floor.
static MlirValue floor_index(Builder *b, MlirValue point, Dtype dtype) {
  MlirValue whole = s_math(b, "floor", s_convert(b, point, dtype, DTYPE_F32));
  return s_to_index(b, s_convert(b, whole, DTYPE_F32, DTYPE_I64));
}

static Shape resized_shape(Tensor x, const ResizedDim *axis) {
  x.shape.at[axis->dim] = axis->to;
  return x.shape;
}

// Tables with an entry for each output index: one of int64, and then `count` of `dtype`.
static Loops begin_tables(Builder *b, const ResizedDim *axis, int count, Dtype dtype) {
  Accesses tables = {0};
  for (int i = 0; i <= count; i++)
    PUSH(b, tables, access_along(b, t_empty(b, SHAPE(axis->to), i ? dtype : DTYPE_I64), INTS(0)));
  return begin_loops(b, SHAPE(axis->to), (Accesses){0}, tables);
}

// Ends the tables, and begins a map over the output whose inputs they are.
static Loops begin_resize(Builder *b, Loops *tables, Values entries, Tensor x,
                          const ResizedDim *axis) {
  entries.at[0] = s_from_index(b, entries.at[0], DTYPE_I64);
  Tensors inputs = end_loops(b, tables, entries);
  Shape shape = resized_shape(x, axis);
  for (int i = 0; i < inputs.count; i++)
    inputs.at[i] = t_reshape(b, inputs.at[i], shape_with_ones(shape, ~one_dim(axis->dim)));
  return begin_map(b, shape, x.dtype, inputs);
}

static MlirValue read_along(Builder *b, Tensor x, const ResizedDim *axis, MlirValue index) {
  Values at = loop_indices(b, x.shape.rank);
  at.at[axis->dim] = clamp_index(b, index, axis->from);
  return t_extract(b, x, at);
}

//===- Nearest ------------------------------------------------------------------------------===//

// A power of two involves no rounding, so each element just repeats. Absent for other factors.
static Tensor repeat_elements(Builder *b, Tensor x, const ResizedDim *axis) {
  Size times = size_div(b, axis->to, axis->from);
  if (axis->runtime_factor.ptr || !is_fixed(times) ||
      !same_size(size_mul(b, times, axis->from), axis->to) ||
      (times.constant & (times.constant - 1)) != 0 ||
      (axis->factor > 0 && axis->factor != (double)times.constant))
    return (Tensor){0};
  Shape repeated = shape_insert(b, x.shape, axis->dim + 1, times);
  Tensor expanded = t_expand(b, t_unsqueeze(b, x, axis->dim + 1), repeated);
  return t_reshape(b, expanded, resized_shape(x, axis));
}

// PyTorch has a second kernel for images whose output height and width add up to 128 at most. It
// works in float32, and ignores the given factor if the size stays or doubles.
static MlirValue is_small_image(Builder *b, const ResizedDim *axis) {
  return size_compare(b, axis->height_plus_width, LE, fixed(128));
}

static MlirValue corner_index(Builder *b, const ResizedDim *axis, MlirValue index, Dtype dtype) {
  MlirValue step = spacing(b, axis, dtype);
  return floor_index(b, s_mul(b, step, s_from_index(b, index, dtype)), dtype);
}

static MlirValue nearest_corner(Builder *b, const ResizedDim *axis, MlirValue index, Dtype dtype) {
  MlirValue small = corner_index(b, axis, index, DTYPE_F32);
  MlirValue half = s_div(b, index, size_value(b, fixed(2)));
  small = s_select(b, size_compare(b, axis->to, EQ, size_times(b, axis->from, 2)), half, small);
  small = s_select(b, size_compare(b, axis->to, EQ, axis->from), index, small);
  MlirValue large = corner_index(b, axis, index, dtype);
  return s_select(b, is_small_image(b, axis), small, large);
}

static MlirValue nearest_centre(Builder *b, const ResizedDim *axis, MlirValue index, Dtype dtype) {
  MlirValue centre = s_plus(b, s_from_index(b, index, DTYPE_F32), 0.5);
  MlirValue small = floor_index(b, s_mul(b, centre, spacing(b, axis, DTYPE_F32)), DTYPE_F32);
  MlirValue large = floor_index(b, s_plus(b, source_point(b, axis, index, dtype), 0.5), dtype);
  return s_select(b, is_small_image(b, axis), small, large);
}

enum { CORNER, CENTRE };

static Tensor pick_nearest(Builder *b, Tensor x, const ResizedDim *axis, int point) {
  Tensor repeated = repeat_elements(b, x, axis);
  if (is_given(repeated))
    return repeated;
  Dtype dtype = x.dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
  Loops table = begin_tables(b, axis, 0, dtype);
  MlirValue index =
      (point == CORNER ? nearest_corner : nearest_centre)(b, axis, loop_index(b, 0), dtype);
  Loops loops = begin_resize(b, &table, VALUES(index), x, axis);
  return end_map(b, &loops, read_along(b, x, axis, s_to_index(b, loops.in[0])));
}

//===- Linear and cubic ---------------------------------------------------------------------===//

// Keys' cubic kernel with the slope `a` at 1, for a distance up to 1 and for one from 1 to 2.
static MlirValue cubic_near(Builder *b, MlirValue x, double a) {
  MlirValue slope = s_plus(b, s_times(b, x, a + 2), -(a + 3));
  return s_plus(b, s_mul(b, s_mul(b, slope, x), x), 1);
}

static MlirValue cubic_far(Builder *b, MlirValue x, double a) {
  MlirValue y = s_plus(b, s_mul(b, s_plus(b, s_times(b, x, a), -5 * a), x), 8 * a);
  return s_plus(b, s_mul(b, y, x), -4 * a);
}

Values tap_weights(Builder *b, int taps, MlirValue fraction) {
  const double a = -0.75;
  MlirValue rest = s_from(b, 1, fraction);
  Values weights = {0};
  if (taps == 2) {
    APPEND(b, weights, VALUES(rest, fraction));
    return weights;
  }
  PUSH(b, weights, cubic_far(b, s_plus(b, fraction, 1), a));
  PUSH(b, weights, cubic_near(b, fraction, a));
  PUSH(b, weights, cubic_near(b, rest, a));
  PUSH(b, weights, cubic_far(b, s_plus(b, rest, 1), a));
  return weights;
}

static Tensor interpolate(Builder *b, Tensor x, const ResizedDim *axis, int taps) {
  // A linear resize to the same size reads one element twice, whatever factor was given.
  MlirValue stays = taps == 2 ? size_compare(b, axis->to, EQ, axis->from) : s_bool(b, false);
  Loops tables = begin_tables(b, axis, taps, x.dtype);
  MlirValue index = loop_index(b, 0);
  MlirValue point = source_point(b, axis, index, x.dtype);
  point = s_select(b, stays, s_from_index(b, index, x.dtype), point);
  MlirValue zero = s_like(b, point, 0);
  if (taps == 2)
    point = s_max(b, point, zero);
  MlirValue whole = floor_index(b, point, x.dtype);
  whole = s_min(b, whole, size_value(b, size_plus(b, axis->from, -1)));
  MlirValue fraction = s_max(b, s_sub(b, point, s_from_index(b, whole, x.dtype)), zero);
  fraction = s_min(b, fraction, s_like(b, zero, 1));
  Values entries = VALUES(s_plus(b, whole, taps == 2 ? 0 : -1));
  APPEND(b, entries, tap_weights(b, taps, fraction));

  Loops loops = begin_resize(b, &tables, entries, x, axis);
  index = s_to_index(b, loops.in[0]);
  MlirValue sum = s_mul(b, read_along(b, x, axis, index), loops.in[1]);
  for (int tap = 1; tap < taps; tap++) {
    index = s_select(b, stays, index, s_plus(b, index, 1));
    sum = s_add(b, sum, s_mul(b, read_along(b, x, axis, index), loops.in[1 + tap]));
  }
  return end_map(b, &loops, sum);
}

//===- With antialiasing --------------------------------------------------------------------===//

static MlirValue filter_weight(Builder *b, int taps, MlirValue distance) {
  const double a = -0.5;
  MlirValue zero = s_like(b, distance, 0);
  if (taps == 2)
    return s_max(b, s_from(b, 1, distance), zero);
  MlirValue far = cubic_far(b, distance, a);
  far = s_select(b, s_is(b, distance, LT, 2), far, zero);
  MlirValue near = cubic_near(b, distance, a);
  return s_select(b, s_is(b, distance, LT, 1), near, far);
}

static MlirValue nearest_border(Builder *b, MlirValue point, const ResizedDim *axis, Dtype dtype) {
  MlirValue index = s_to_index(b, s_convert(b, s_plus(b, point, 0.5), dtype, DTYPE_I64));
  return clamp_index(b, index, size_plus(b, axis->from, 1));
}

// A shrinking resize stretches the filter, so that every input element counts.
static Tensor filter(Builder *b, Tensor x, const ResizedDim *axis, int taps) {
  MlirValue stays = size_compare(b, axis->to, EQ, axis->from);
  MlirValue step = spacing(b, axis, x.dtype);
  MlirValue zero = s_like(b, step, 0);
  MlirValue one = s_like(b, step, 1);
  step = s_select(b, stays, one, step);
  MlirValue stretch = s_max(b, step, one);
  MlirValue squeeze = s_over(b, 1, stretch);
  MlirValue radius = s_times(b, stretch, 0.5 * taps);

  Loops loops = begin_map(b, resized_shape(x, axis), x.dtype, (Tensors){0});
  MlirValue centre = s_plus(b, s_from_index(b, loop_index(b, axis->dim), x.dtype), 0.5);
  centre = s_mul(b, centre, step);
  MlirValue first = nearest_border(b, s_sub(b, centre, radius), axis, x.dtype);
  MlirValue end = nearest_border(b, s_add(b, centre, radius), axis, x.dtype);
  Values at = loop_indices(b, x.shape.rank);
  Control loop = begin_for(b, first, end, size_value(b, fixed(1)), VALUES(zero, zero));
  MlirValue distance = s_plus(b, s_sub(b, s_from_index(b, loop.counter, x.dtype), centre), 0.5);
  MlirValue weight = filter_weight(b, taps, s_mul(b, s_abs(b, distance), squeeze));
  MlirValue element = t_extract(b, x, position_with(b, at, axis->dim, loop.counter));
  MlirValue sum = s_add(b, loop.carried.at[0], s_mul(b, element, weight));
  Values sums = end_control(b, &loop, VALUES(sum, s_add(b, loop.carried.at[1], weight)));
  MlirValue mass = s_select(b, s_is(b, sums.at[1], EQ, 0), one, sums.at[1]);
  return end_map(b, &loops, s_div(b, sums.at[0], mass));
}

//===- The family ---------------------------------------------------------------------------===//

static void read_factor(Builder *b, const Args *a, int dims, int i, ResizedDim *axis) {
  static const char *const names[] = {"scales_d", "scales_h", "scales_w|scales"};
  Item factor = arg_item(b, a, names[COUNT(names) - dims + i]);
  if (has_arg(b, a, "scale_factors")) {
    Items factors = arg_item(b, a, "scale_factors").items;
    if (factors.count != dims)
      fail(b, "`scale_factors` must be %d numbers", dims);
    factor = factors.at[i];
  }
  if (factor.kind != ITEM_NONE && !constant_float(item_operand(b, factor).value, &axis->factor))
    axis->runtime_factor = t_item(b, item_operand(b, factor), DTYPE_F64);
}

Size scaled_at_run_time(Builder *b, Size size, MlirValue factor) {
  MlirValue is_positive = s_is(b, factor, GT, 0);
  require_true(b, s_and(b, is_positive, s_is(b, factor, LT, 0x1p32)),
               "a scale factor must be usable");
  MlirValue product = s_mul(b, s_size(b, size, DTYPE_F64), factor);
  return size_of(b, s_convert(b, product, DTYPE_F64, DTYPE_I64));
}

static Size scaled_size(Builder *b, const ResizedDim *axis) {
  Size size = axis->from;
  double factor = axis->factor;
  if (axis->runtime_factor.ptr)
    return scaled_at_run_time(b, size, axis->runtime_factor);
  if (!(factor > 0 && factor < 0x1p32))
    fail(b, "%g is not a usable scale factor", factor);
  if (is_fixed(size))
    return fixed((int64_t)fmin((double)size.constant * factor, 0x1p62));
  // A product with few binary places is exact, and stays symbolic.
  const int64_t unit = 256;
  if (factor * (double)unit == floor(factor * (double)unit)) {
    int64_t numerator = (int64_t)(factor * (double)unit);
    int64_t common = (numerator | unit) & -(numerator | unit);
    return size_div(b, size_times(b, size, numerator / common), fixed(unit / common));
  }
  MlirValue product = s_times(b, s_size(b, size, DTYPE_F64), factor);
  return size_of(b, s_convert(b, product, DTYPE_F64, DTYPE_I64));
}

// A resize is linear, so that of the identity is its matrix, and the gradient is a matmul.
static Tensor resize_backward(Builder *b, const ResizeOp *row, Tensor gradient, ResizedDim axis) {
  int dim = axis.dim;
  int last = gradient.shape.rank - 1;
  axis.dim = 0;
  Tensor identity = t_eye(b, axis.from, axis.from, gradient.dtype);
  Tensor matrix = row->resize(b, identity, &axis, row->variant);
  return t_move_dim(b, t_matmul(b, t_move_dim(b, gradient, dim, last), matrix), last, dim);
}

static void drive_resizing(Builder *b, Args *a, const void *any_row) {
  const ResizeOp *row = any_row;
  int dims = spatial_dims(a);
  bool is_backward = has_arg(b, a, "grad_output");
  Tensor self = arg_ranked(b, a, "self|input|grad_output", dims + 2, dims + 2);
  bool only_picks = !is_backward && row->resize == pick_nearest;
  require_dtype(b, self.dtype, only_picks ? REALS : FLOATS);
  Shape from = is_backward ? arg_shape(b, a, "input_size") : self.shape;
  if (from.rank != self.shape.rank)
    fail(b, "`input_size` must have %d entries", self.shape.rank);
  Sizes sizes = arg_sizes(b, a, "output_size");
  if (sizes.count != (has_arg(b, a, "scale_factors") ? 0 : dims))
    fail(b, "it needs either %d output sizes or scale factors", dims);

  ResizedDim *axes = NEW(b, ResizedDim, dims);
  for (int i = 0; i < dims; i++) {
    ResizedDim *axis = &axes[i];
    *axis = (ResizedDim){2 + i, from.at[2 + i], .aligns_corners = arg_flag(b, a, "align_corners")};
    read_factor(b, a, dims, i, axis);
    axis->to = sizes.count ? sizes.at[i] : scaled_size(b, axis);
    require(b, axis->from, GT, fixed(0), "the input sizes must be positive");
    require(b, axis->to, GT, fixed(0), "the output sizes must be positive");
  }
  Tensor x = only_picks ? self : t_widen(b, self);
  // The pass along the rows gathers, so it goes where the image is smallest.
  bool shrinks = row->resize == filter && !surely(b, axes[0].to, GE, axes[0].from);
  for (int pass = 0; pass < dims; pass++) {
    int i = shrinks ? pass : dims - 1 - pass;
    axes[i].height_plus_width = dims == 2 ? size_add(b, axes[0].to, axes[1].to) : fixed(INT64_MAX);
    x = is_backward ? resize_backward(b, row, x, axes[i])
                    : row->resize(b, x, &axes[i], row->variant);
  }
  give(b, a, t_narrow(b, x, self.dtype));
}

static const ResizeOp rows[] = {
    {"aten.upsample_nearest1d aten.upsample_nearest1d.vec aten.upsample_nearest1d_backward "
     "aten.upsample_nearest2d aten.upsample_nearest2d.vec aten.upsample_nearest2d_backward "
     "aten.upsample_nearest3d aten.upsample_nearest3d.vec aten.upsample_nearest3d_backward",
     .resize = pick_nearest, .variant = CORNER},
    {"aten._upsample_nearest_exact1d aten._upsample_nearest_exact1d.vec "
     "aten._upsample_nearest_exact1d_backward aten._upsample_nearest_exact2d "
     "aten._upsample_nearest_exact2d.vec aten._upsample_nearest_exact2d_backward "
     "aten._upsample_nearest_exact3d aten._upsample_nearest_exact3d.vec "
     "aten._upsample_nearest_exact3d_backward",
     .resize = pick_nearest, .variant = CENTRE},
    {"aten.upsample_linear1d aten.upsample_linear1d.vec aten.upsample_linear1d_backward "
     "aten.upsample_bilinear2d aten.upsample_bilinear2d.vec aten.upsample_bilinear2d_backward "
     "aten.upsample_trilinear3d aten.upsample_trilinear3d.vec aten.upsample_trilinear3d_backward",
     .resize = interpolate, .variant = 2},
    {"aten.upsample_bicubic2d aten.upsample_bicubic2d.vec aten.upsample_bicubic2d_backward",
     .resize = interpolate, .variant = 4},
    {"aten._upsample_bilinear2d_aa aten._upsample_bilinear2d_aa.vec "
     "aten._upsample_bilinear2d_aa_backward",
     .resize = filter, .variant = 2},
    {"aten._upsample_bicubic2d_aa aten._upsample_bicubic2d_aa.vec "
     "aten._upsample_bicubic2d_aa_backward",
     .resize = filter, .variant = 4},
};

const Family interpolation_family = {"interpolation", .stages = TO_LINALG, ROWS(rows),
                                     .drive = drive_resizing};
