// Tensors of qint8, quint8, qint16 and qint32. Such a tensor is its integer codes. Its scale and
// its zero point are in no type, so they travel beside the codes, in its item.
#include "Conversion/TorchToLinalg/Quantized/Quantization.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>

typedef struct {
  Tensor codes;             // as plain integers
  Tensor scale, zero_point; // numbers, or vectors along `axis`; absent where they are not known
  int axis;
} Quantized;

enum { PER_TENSOR = -1 };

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

static void give_quantized(Builder *b, Args *a, Quantized x) {
  Item item = {ITEM_TENSOR, x.codes};
  item.tensor.dtype = kinds[kind_of_codes(b, x.codes.dtype)].quantized;
  if (is_given(x.scale)) {
    PUSH(b, item.items, (Item){ITEM_TENSOR, x.scale});
    PUSH(b, item.items, (Item){ITEM_TENSOR, x.zero_point});
    PUSH(b, item.items, (Item){ITEM_INT, .size = fixed(x.axis)});
  }
  give_item(b, a, item);
}

static Quantized read_quantized(Builder *b, Item item) {
  Quantized x = {item_operand(b, item), .axis = PER_TENSOR};
  x.codes.dtype = kinds[kind_of(b, x.codes.dtype)].codes;
  if (item.items.count) {
    x.scale = item.items.at[0].tensor;
    x.zero_point = item.items.at[1].tensor;
    x.axis = (int)item.items.at[2].size.constant;
  }
  return x;
}

static Quantized read_with_scale(Builder *b, Item item) {
  Quantized x = read_quantized(b, item);
  if (!is_given(x.scale))
    fail(b, "a quantised tensor loses its scale when it enters a function or leaves a region: "
            "pass its int_repr, and make it again from that");
  return x;
}

static Quantized per_tensor(Builder *b, Quantized x) {
  if (x.axis != PER_TENSOR)
    fail(b, "it needs a tensor that is quantised per tensor, not per channel");
  return x;
}

static Quantization quantization_of(Builder *b, Quantized x) {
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

// `y` has the parameters, and the dtype of the codes.
static void give_rounded(Builder *b, Args *a, Tensor x, Quantized y) {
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
  give_quantized(b, a, y);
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
  bool is_qint16 = tensor_info(type_of(result(a->op, 0))).dtype == DTYPE_QINT16;
  int kind = kind_of(b, is_qint16 ? DTYPE_QINT16 : arg_int(b, a, "dtype"));
  Tensor codes = {.dtype = kinds[kind].codes, .shape = x.shape};
  give_rounded(b, a, x, with_parameters(b, a, codes));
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
  give_rounded(b, a, x, y);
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

//===- Other ops, on quantised operands -----------------------------------------------------===//

static Items all_operands(Builder *b, const Args *a) {
  Items operands = {0};
  for (int i = 0; i < operand_count(a->op); i++)
    PUSH(b, operands, operand_item(b, a, i));
  return operands;
}

static Item apply_to_codes(Builder *b, const Args *a, Tensor codes) {
  Items operands = all_operands(b, a);
  operands.at[0] = tensor_item(b, codes);
  return apply_op(b, a, a->schema->name, operands).at[0];
}

static void query(Builder *b, Args *a) {
  give_item(b, a, apply_to_codes(b, a, read_quantized(b, operand_item(b, a, 0)).codes));
}

static void dtype(Builder *b, Args *a) {
  give_size(b, a, fixed(operand_item(b, a, 0).tensor.dtype));
}

static void pad(Builder *b, Args *a) {
  Quantized x = per_tensor(b, read_with_scale(b, operand_item(b, a, 0)));
  if (arg_float_or(b, a, "value", 0) != 0)
    fail(b, "a quantised tensor can be padded only with 0");
  Items operands =
      ITEMS(tensor_item(b, x.codes), arg_item(b, a, "pad"), tensor_item(b, x.zero_point));
  bool is_constant = !has_arg(b, a, "mode") || find_word("constant", arg_text(b, a, "mode")) == 0;
  x.codes = is_constant ? apply_op(b, a, "aten.constant_pad_nd", operands).at[0].tensor
                        : apply_to_codes(b, a, x.codes).tensor;
  give_quantized(b, a, x);
}

static void copy(Builder *b, Args *a) { give_item(b, a, operand_item(b, a, 0)); }

static void pick(Builder *b, Args *a) {
  Quantized x = per_tensor(b, read_quantized(b, operand_item(b, a, 0)));
  x.codes = apply_to_codes(b, a, x.codes).tensor;
  give_quantized(b, a, x);
}

static void relu(Builder *b, Args *a) {
  Quantized x = per_tensor(b, read_with_scale(b, operand_item(b, a, 0)));
  x.codes = t_apply(b, "aten.clamp_min", TENSORS(x.codes, quantization_of(b, x).zero_point));
  give_quantized(b, a, x);
}

// torch-mlir's fusion gives a matmul or a convolution quantised operands. It sums the products of
// the codes less their zero points, adds a bias's codes, and gives qint32 or, if so declared, si32.
static void contract(Builder *b, Args *a) {
  Items operands = all_operands(b, a);
  Quantized y = {.zero_point = t_int(b, fixed(0)), .axis = PER_TENSOR};
  bool gives_codes = tensor_info(type_of(result(a->op, 0))).dtype == DTYPE_I32;
  for (int i = 0; i < 2; i++) {
    Quantized x = read_with_scale(b, operands.at[i]);
    if (x.axis != PER_TENSOR && gives_codes) {
      require_dtype(b, x.zero_point.dtype, INTEGERS);
      Shape along = shape_with_ones(x.codes.shape, ~one_dim(x.axis));
      x.zero_point = t_reshape(b, t_cast(b, x.zero_point, DTYPE_I32), along);
    }
    operands.at[i] = tensor_item(b, t_sub(b, t_cast(b, x.codes, DTYPE_I32), x.zero_point));
    if (!gives_codes) {
      Tensor scale = per_tensor(b, x).scale;
      y.scale = i ? t_number(s_mul(b, y.scale.value, scale.value), DTYPE_F64) : scale;
    }
  }
  int bias = argument_position(a->schema, "bias");
  if (bias >= 0 && is_quantized(operands.at[bias].tensor.dtype))
    operands.at[bias] = tensor_item(b, read_quantized(b, operands.at[bias]).codes);
  y.codes = apply_op(b, a, a->schema->name, operands).at[0].tensor;
  if (gives_codes)
    give(b, a, y.codes);
  else
    give_quantized(b, a, y);
}

static const Lowering overloads[] = {
    {"aten.size aten.size.int aten.sym_size aten.sym_size.int aten.dim aten.numel aten.sym_numel",
     .general = query},
    {"aten.alias aten.clone aten.contiguous aten.detach", .general = copy},
    {"aten.view aten.reshape aten._unsafe_view aten.flatten.using_ints aten.unflatten.int "
     "aten.squeeze aten.squeeze.dim aten.squeeze.dims aten.unsqueeze aten.permute "
     "aten.transpose.int aten.t aten.expand aten.broadcast_to aten.slice.Tensor aten.narrow "
     "aten.select.int aten.index_select aten.flip aten.repeat aten.max_pool1d aten.max_pool2d "
     "aten.max_pool3d",
     .general = pick},
    {"prim.dtype", .general = dtype},
    {"aten.constant_pad_nd aten.pad", .general = pad},
    {"aten.relu", .general = relu},
    {"aten.mm aten.bmm aten.matmul aten.convolution", .general = contract},
};

const Family quantized_overload_family = {"quantised operands", .stages = TO_LINALG,
                                          ROWS(overloads)};
