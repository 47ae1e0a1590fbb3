// Tensors of qint8, quint8, qint16 and qint32. Such a tensor is its integer codes. Its scale and
// its zero point are in no type, so they travel beside the codes, in its item.
#include "Conversion/TorchToLinalg/Quantized/QuantizedTensors.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>

static const struct {
  Dtype quantized, codes;
  int64_t min, max;
} kinds[] = {
    {DTYPE_QINT8, DTYPE_I8, .min = INT8_MIN, .max = INT8_MAX},
    {DTYPE_QUINT8, DTYPE_U8, .min = 0, .max = UINT8_MAX},
    {DTYPE_QINT16, DTYPE_I16, .min = INT16_MIN, .max = INT16_MAX},
    {DTYPE_QINT32, DTYPE_I32, .min = INT32_MIN, .max = INT32_MAX},
};

static int kind_of_codes(Builder *b, Dtype codes) {
  for (int i = 0; i < COUNT(kinds); i++)
    if (kinds[i].codes == codes)
      return i;
  fail(b, "the codes must be int8, uint8, int16 or int32, not %s", dtype_name(codes));
}

static int kind_of(Builder *b, int64_t quantized) {
  for (int i = 0; i < COUNT(kinds); i++)
    if (kinds[i].quantized == quantized)
      return i;
  fail(b, "it needs the dtype qint8, quint8 or qint32");
}

void give_quantized(Builder *b, Args *a, Quantized x) {
  Item item = {ITEM_TENSOR, x.codes};
  item.tensor.dtype = kinds[kind_of_codes(b, x.codes.dtype)].quantized;
  if (is_given(x.scale)) {
    PUSH(b, item.items, (Item){ITEM_TENSOR, x.scale});
    PUSH(b, item.items, (Item){ITEM_TENSOR, x.zero_point});
    PUSH(b, item.items, (Item){ITEM_INT, .size = fixed(x.axis)});
  }
  give_item(b, a, item);
}

Quantized read_quantized(Builder *b, Item item) {
  Quantized x = {item_operand(b, item), .axis = PER_TENSOR};
  x.codes.dtype = kinds[kind_of(b, x.codes.dtype)].codes;
  if (item.items.count) {
    x.scale = item.items.at[0].tensor;
    x.zero_point = item.items.at[1].tensor;
    x.axis = (int)item.items.at[2].size.constant;
  }
  return x;
}

Quantized read_with_scale(Builder *b, Item item) {
  Quantized x = read_quantized(b, item);
  if (!is_given(x.scale))
    fail(b, "a quantised tensor loses its scale when it enters a function or leaves a region: "
            "pass its int_repr, and make it again from that");
  return x;
}

Quantized per_tensor(Builder *b, Quantized x) {
  if (x.axis != PER_TENSOR)
    fail(b, "it needs a tensor that is quantised per tensor, not per channel");
  return x;
}

Quantization quantization_of(Builder *b, Quantized x) {
  int kind = kind_of_codes(b, x.codes.dtype);
  Quantization q = {x.scale, x.zero_point, .min = kinds[kind].min, .max = kinds[kind].max};
  if (x.axis != PER_TENSOR) {
    q.block = channel_block(x.codes.shape, x.axis);
    return q;
  }
  static const char fault[] = "the zero point must be in the range of the codes";
  Size zero_point = size_of(b, x.zero_point.value);
  require(b, zero_point, GE, fixed(q.min), fault);
  require(b, zero_point, LE, fixed(q.max), fault);
  return q;
}

//===- Making them --------------------------------------------------------------------------===//

static Quantized with_parameters(Builder *b, const Args *a, Tensor codes) {
  Tensor scale = arg_operand(b, a, "scale|scales");
  Tensor zero_point = arg_operand(b, a, "zero_point|zero_points");
  require_dtype(b, scale.dtype, REALS);
  require_dtype(b, zero_point.dtype, REALS);
  if (!has_arg(b, a, "axis")) {
    scale = t_number(t_item(b, scale, DTYPE_F64), DTYPE_F64);
    return (Quantized){codes, scale, t_number(t_item(b, zero_point, DTYPE_I64), DTYPE_I64),
                       PER_TENSOR};
  }
  require_rank(b, codes, "a tensor with channels", 1, MAX_RANK);
  require_dtype(b, scale.dtype, FLOATS);
  int axis = arg_dim(b, a, "axis", codes.shape.rank);
  Shape channels = SHAPE(codes.shape.at[axis]);
  require_same_shape(b, scale.shape, channels, "each channel must have one scale");
  require_same_shape(b, zero_point.shape, channels, "each channel must have one zero point");
  return (Quantized){codes, scale, zero_point, axis};
}

static void make(Builder *b, Args *a) {
  Tensor codes = arg_tensor(b, a, "self");
  if (is_quantized(codes.dtype)) // as torch-mlir gives the sums of a convolution their scale
    codes = read_quantized(b, arg_item(b, a, "self")).codes;
  give_quantized(b, a, with_parameters(b, a, codes));
}

static Tensor as_float32(Builder *b, Tensor x) {
  return x.is_number ? t_number(t_item(b, x, DTYPE_F32), DTYPE_F32) : t_cast(b, x, DTYPE_F32);
}

// For bytes with one scale, PyTorch 2.13 scales and shifts in one fused step. That decides ties.
static Tensor scale_and_shift(Builder *b, Tensor x, Quantization q) {
  MlirValue inverse = s_over(b, 1, t_item(b, q.scale, DTYPE_F32));
  MlirValue shift = t_item(b, q.zero_point, DTYPE_F32);
  Loops loops = begin_map(b, x.shape, DTYPE_F32,
                          TENSORS(x, t_number(inverse, DTYPE_F32), t_number(shift, DTYPE_F32)));
  return end_map(b, &loops, s_fma(b, loops.in[0], loops.in[1], loops.in[2]));
}

Quantized quantize_like(Builder *b, Tensor x, Quantized y) {
  y.codes.shape = x.shape;
  Quantization q = quantization_of(b, y);
  RoundingOrder order = follows_pytorch(b, 2, 14) && dtype_in(q.zero_point.dtype, INTEGRAL)
                            ? ROUND_THEN_SHIFT
                            : SHIFT_THEN_ROUND;
  if (order == SHIFT_THEN_ROUND && y.axis == PER_TENSOR && y.codes.dtype != DTYPE_I32) {
    x = scale_and_shift(b, x, q);
    q = (Quantization){t_float(b, 1), .min = q.min, .max = q.max};
  } else {
    q.scale = as_float32(b, q.scale);
    q.zero_point = as_float32(b, q.zero_point);
  }
  if (y.codes.dtype == DTYPE_I32) { // A float32 cannot hold the greatest code.
    Tensor wide = t_quantize(b, x, q, order, DTYPE_I64);
    wide = t_apply(b, "aten.clamp_max", TENSORS(wide, t_int(b, fixed(q.max))));
    y.codes = t_cast(b, wide, DTYPE_I32);
  } else {
    y.codes = t_quantize(b, x, q, order, y.codes.dtype);
  }
  return y;
}

static Tensor arg_float32(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  if (x.dtype != DTYPE_F32)
    fail(b, "it quantises only float32 tensors, not %s", dtype_name(x.dtype));
  return x;
}

static void quantize(Builder *b, Args *a) {
  Tensor x = arg_float32(b, a);
  // qint16 has no code of PyTorch's, and torch-mlir's releases differ in theirs.
  Dtype declared = tensor_info(type_of(result(a->op, 0))).dtype;
  if (declared != DTYPE_QINT16 && is_quantized(declared))
    require(b, arg_size(b, a, "dtype"), EQ, fixed(declared), "the dtype must be the declared one");
  int kind = kind_of(b, is_quantized(declared) ? declared : arg_int(b, a, "dtype"));
  Tensor codes = {.dtype = kinds[kind].codes, .shape = x.shape};
  give_quantized(b, a, quantize_like(b, x, with_parameters(b, a, codes)));
}

// The codes cover 0 and the extremes. Raising a tiny scale does not move the zero point.
static void quantize_dynamic(Builder *b, Args *a) {
  static const float least_scale = 6.1e-5F;
  Tensor x = arg_float32(b, a);
  int kind = kind_of(b, arg_int(b, a, "dtype"));
  if (kinds[kind].codes == DTYPE_I32)
    fail(b, "it needs the dtype qint8 or quint8");
  int64_t divisor = arg_flag(b, a, "reduce_range") ? 2 : 1;
  int64_t min = kinds[kind].min / divisor;
  int64_t max = kinds[kind].max / divisor;
  Extremes e = t_block_extremes(b, (Blocked){x, all_dims(x.shape.rank)});
  MlirValue low = t_item(b, e.least, DTYPE_F64);
  MlirValue high = t_item(b, e.greatest, DTYPE_F64);
  require_true(b, s_compare(b, LE, low, high), "the tensor must hold no NaN");
  low = s_min(b, low, s_like(b, low, 0));
  high = s_max(b, high, s_like(b, high, 0));
  MlirValue span = s_sub(b, high, low);
  MlirValue step = s_div(b, span, s_like(b, span, (double)(max - min)));
  MlirValue is_flat = s_is_infinite(b, s_over(b, 1, s_convert(b, step, DTYPE_F64, DTYPE_F32)));
  step = s_unless(b, is_flat, 0.1, step);
  MlirValue below = s_div(b, low, step);
  MlirValue above = s_div(b, high, step);
  // The zero point is counted from the end at which that loses less.
  MlirValue low_error = s_plus(b, below, fabs((double)min));
  MlirValue from_low = s_compare(b, LT, low_error, s_from(b, (double)max, above));
  MlirValue zero = s_from(b, (double)min, below);
  zero = s_select(b, from_low, zero, s_from(b, (double)max, above));
  zero = s_math(b, "roundeven", s_clamp(b, zero, (double)min, (double)max));
  Quantized y = {{.dtype = kinds[kind].codes, .shape = x.shape}, .axis = PER_TENSOR};
  y.scale = t_number(s_clamp(b, step, least_scale, INFINITY), DTYPE_F64);
  y.zero_point = t_number(s_convert(b, zero, DTYPE_F64, DTYPE_I64), DTYPE_I64);
  give_quantized(b, a, quantize_like(b, x, y));
}

//===- Reading them -------------------------------------------------------------------------===//

static Tensor dequantize(Builder *b, const Args *a) {
  Item item = operand_item(b, a, 0);
  if (!is_quantized(item_operand(b, item).dtype))
    return t_cast(b, arg_tensor(b, a, "self|qtensor"), DTYPE_F32);
  Quantized x = read_with_scale(b, item);
  return t_dequantize(b, x.codes, quantization_of(b, x), DTYPE_F32);
}

static Tensor int_repr(Builder *b, const Args *a) {
  return read_quantized(b, operand_item(b, a, 0)).codes;
}

enum { SCALE, ZERO_POINT, AXIS };

static Tensor tensor_parameter(Builder *b, const Args *a) {
  Quantized x = per_tensor(b, read_with_scale(b, operand_item(b, a, 0)));
  return a->variant == SCALE ? x.scale : x.zero_point;
}

static Tensor channel_parameter(Builder *b, const Args *a) {
  Quantized x = read_with_scale(b, operand_item(b, a, 0));
  if (x.axis == PER_TENSOR)
    fail(b, "it needs a tensor that is quantised per channel");
  if (a->variant == AXIS)
    return t_int(b, fixed(x.axis));
  bool is_real = dtype_in(x.zero_point.dtype, FLOATS);
  if (a->variant == SCALE)
    return t_cast(b, x.scale, is_real ? DTYPE_F32 : DTYPE_F64);
  return t_cast(b, x.zero_point, is_real ? DTYPE_F32 : DTYPE_I64);
}

static const Lowering rows[] = {
    {"aten._make_per_tensor_quantized_tensor aten._make_per_channel_quantized_tensor",
     .general = make},
    {"aten.quantize_per_tensor aten.quantize_per_tensor.tensor_qparams aten.quantize_per_channel",
     .general = quantize},
    {"aten.quantize_per_tensor_dynamic", .general = quantize_dynamic},
    {"aten.dequantize.self aten.dequantize.tensor", .lower = dequantize},
    {"aten.int_repr", .lower = int_repr},
    {"aten.q_scale", .lower = tensor_parameter, .variant = SCALE},
    {"aten.q_zero_point", .lower = tensor_parameter, .variant = ZERO_POINT},
    {"aten.q_per_channel_scales", .lower = channel_parameter, .variant = SCALE},
    {"aten.q_per_channel_zero_points", .lower = channel_parameter, .variant = ZERO_POINT},
    {"aten.q_per_channel_axis", .lower = channel_parameter, .variant = AXIS},
};

const Family quantized_tensor_family = {"quantised tensors", .stages = TO_LINALG, ROWS(rows),
                                        .takes_limited_dtypes = true};
