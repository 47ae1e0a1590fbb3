// Resizes one dim at a time, by the formulas of ONNX's specification. The mode is a method, then
// perhaps "_" and a coordinate transformation, then perhaps "," and a rounding.
#include "Conversion/TorchToLinalg/Onnx/Resize.h"
#include "Conversion/TorchToLinalg/NN/Interpolation.h"

#include <string.h>

typedef enum {
  HALF_PIXEL,
  PYTORCH_HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  HALF_PIXEL_FOR_NEAREST,
  ASYMMETRIC,
  ALIGN_CORNERS
} Transformation;

typedef enum { FLOOR, CEIL, PREFER_FLOOR, PREFER_CEIL } Rounding;

typedef struct {
  int taps; // 1 for the nearest element
  Transformation transformation;
  Rounding rounding;
} Mode;

static Mode read_mode(Builder *b, const Args *a) {
  const char *text = arg_text(b, a, "mode");
  int head = (int)strcspn(text, "_,"), body = (int)strcspn(text, ",");
  int method = find_word("nearest linear bilinear trilinear cubic", format(b, "%.*s", head, text));
  int transformation = method == 0 ? ASYMMETRIC : HALF_PIXEL;
  if (body > head)
    transformation = find_word("half_pixel pytorch_half_pixel half_pixel_symmetric "
                               "tf_half_pixel_for_nn asymmetric align_corners",
                               format(b, "%.*s", body - head - 1, text + head + 1));
  int rounding = text[body]
                     ? find_word("floor ceil round_prefer_floor round_prefer_ceil", text + body + 1)
                     : 0;
  if (method < 0 || transformation < 0 || rounding < 0)
    fail(b, "the mode \"%s\" is not supported", text);
  if (arg_flag(b, a, "align_corners"))
    transformation = ALIGN_CORNERS;
  static const int taps[] = {1, 2, 2, 2, 4};
  return (Mode){taps[method], (Transformation)transformation, (Rounding)rounding};
}

typedef struct {
  int dim;
  Size from, to;
  MlirValue scale; // a float32
} Axis;

static MlirValue source_point(Builder *b, Mode mode, const Axis *axis) {
  MlirValue x = s_from_index(b, loop_index(b, axis->dim), DTYPE_F32);
  MlirValue from = s_size(b, axis->from, DTYPE_F32);
  MlirValue to = s_size(b, axis->to, DTYPE_F32);
  MlirValue is_single = size_compare(b, axis->to, EQ, fixed(1));
  if (mode.transformation == ASYMMETRIC)
    return s_div(b, x, axis->scale);
  if (mode.transformation == ALIGN_CORNERS) {
    x = s_mul(b, x, s_plus(b, from, -1));
    return s_unless(b, is_single, 0, s_div(b, x, s_plus(b, to, -1)));
  }
  x = s_div(b, s_plus(b, x, 0.5), axis->scale);
  if (mode.transformation == HALF_PIXEL_FOR_NEAREST)
    return x;
  x = s_plus(b, x, -0.5);
  if (mode.transformation == HALF_PIXEL_SYMMETRIC) {
    MlirValue lost = s_from(b, 1, s_div(b, to, s_mul(b, from, axis->scale)));
    x = s_add(b, x, s_mul(b, s_times(b, from, 0.5), lost));
  }
  return mode.transformation == PYTORCH_HALF_PIXEL ? s_unless(b, is_single, 0, x) : x;
}

static MlirValue element_at(Builder *b, Tensor x, const Axis *axis, MlirValue whole) {
  Values at = loop_indices(b, x.shape.rank);
  MlirValue index = s_to_index(b, s_convert(b, whole, DTYPE_F32, DTYPE_I64));
  at.at[axis->dim] = clamp_index(b, index, axis->from);
  return t_extract(b, x, at);
}

static Tensor resize_dim(Builder *b, Tensor x, Mode mode, const Axis *axis) {
  Shape shape = x.shape;
  shape.at[axis->dim] = axis->to;
  Loops loops = begin_map(b, shape, x.dtype, (Tensors){0});
  MlirValue point = source_point(b, mode, axis);
  if (mode.taps == 1) {
    static const double shifts[] = {[PREFER_FLOOR] = -0.5, [PREFER_CEIL] = 0.5};
    bool goes_up = mode.rounding == CEIL || mode.rounding == PREFER_FLOOR;
    point = s_math(b, goes_up ? "ceil" : "floor", s_plus(b, point, shifts[mode.rounding]));
    return end_map(b, &loops, element_at(b, x, axis, point));
  }
  MlirValue whole = s_math(b, "floor", point);
  Values weights =
      tap_weights(b, mode.taps, s_convert(b, s_sub(b, point, whole), DTYPE_F32, x.dtype));
  MlirValue sum = s_like(b, weights.at[0], 0);
  for (int tap = 0, first = 1 - (mode.taps / 2); tap < mode.taps; tap++) {
    MlirValue element = element_at(b, x, axis, s_plus(b, whole, first + tap));
    sum = s_add(b, sum, s_mul(b, element, weights.at[tap]));
  }
  return end_map(b, &loops, sum);
}

static Axis read_axis(Builder *b, const Args *a, Tensor x, int dim) {
  Axis axis = {dim, x.shape.at[dim]};
  require(b, axis.from, GT, fixed(0), "the input sizes must be positive");
  Items given = arg_item(b, a, has_arg(b, a, "size") ? "size" : "scale_factor").items;
  if (given.count != x.shape.rank - 2)
    fail(b, "it needs %d sizes or scale factors", x.shape.rank - 2);
  MlirValue from = s_size(b, axis.from, DTYPE_F64), scale;
  if (has_arg(b, a, "size")) {
    axis.to = arg_shape(b, a, "size").at[dim - 2];
    scale = s_div(b, s_size(b, axis.to, DTYPE_F64), from);
  } else {
    scale = t_item(b, item_operand(b, given.at[dim - 2]), DTYPE_F64);
    axis.to = scaled_at_run_time(b, axis.from, scale);
  }
  TensorInfo declared = tensor_info(type_of(result(a->op, 0)));
  if (declared.sizes.count == x.shape.rank && declared.sizes.at[dim] != DYNAMIC)
    axis.to = require_equal(b, axis.to, fixed(declared.sizes.at[dim]),
                            "the result must have its declared size");
  axis.scale = s_convert(b, scale, DTYPE_F64, DTYPE_F32);
  return axis;
}

static bool is_pytorchs(Builder *b, const Args *a) {
  int method = find_word("nearest linear bilinear trilinear", arg_text(b, a, "mode"));
  Items scales = arg_item(b, a, "scale_factor").items;
  for (int i = 0; i < scales.count; i++)
    if (!constant_float(item_operand(b, scales.at[i]).value, &(double){0}))
      return false;
  return method > 0 || (method == 0 && !arg_flag(b, a, "align_corners"));
}

Tensor t_onnx_resize(Builder *b, const Args *a) {
  if (is_pytorchs(b, a))
    return (Tensor){0};
  Mode mode = read_mode(b, a);
  Tensor input = arg_ranked(b, a, "input", 3, MAX_RANK);
  require_dtype(b, input.dtype, mode.taps == 1 ? REALS : FLOATS);
  Tensor x = mode.taps == 1 ? input : t_widen(b, input);
  for (int dim = x.shape.rank - 1; dim >= 2; dim--) {
    Axis axis = read_axis(b, a, x, dim);
    x = resize_dim(b, x, mode, &axis);
  }
  return mode.taps == 1 ? x : t_narrow(b, x, input.dtype);
}
