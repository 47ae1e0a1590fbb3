// Ordinary ops on quantised tensors, which work on the codes and pass the parameters on.
#include "Conversion/TorchToLinalg/Quantized/QuantizedTensors.h"

static Item apply_with_self(Builder *b, const Args *a, Tensor self) {
  Items operands = all_operands(b, a);
  operands.at[0] = tensor_item(b, self);
  return apply_op(b, a, a->schema->name, operands).at[0];
}

static void query(Builder *b, Args *a) {
  give_item(b, a, apply_with_self(b, a, read_quantized(b, operand_item(b, a, 0)).codes));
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
                        : apply_with_self(b, a, x.codes).tensor;
  give_quantized(b, a, x);
}

static void copy(Builder *b, Args *a) { give_item(b, a, operand_item(b, a, 0)); }

static void pick(Builder *b, Args *a) {
  Quantized x = per_tensor(b, read_quantized(b, operand_item(b, a, 0)));
  x.codes = apply_with_self(b, a, x.codes).tensor;
  give_quantized(b, a, x);
}

static Tensor as_floats(Builder *b, Quantized x) {
  return t_dequantize(b, x.codes, quantization_of(b, x), DTYPE_F32);
}

// The second operand's codes mean the same as the first's, or only its shape matters.
enum { READS_OTHER = 1 };

static void pick_from_two(Builder *b, Args *a) {
  Items operands = all_operands(b, a);
  Quantized x = per_tensor(b, read_with_scale(b, operands.at[0]));
  if (a->variant == READS_OTHER) {
    Quantized y = per_tensor(b, read_with_scale(b, operands.at[1]));
    require_same_dtype(b, x.codes, y.codes);
    MlirValue agree = s_compare(b, EQ, x.scale.value, y.scale.value);
    agree = s_and(b, agree, s_compare(b, EQ, x.zero_point.value, y.zero_point.value));
    require_true(b, agree, "both tensors must have one scale and one zero point");
  }
  operands.at[0] = tensor_item(b, x.codes);
  if (is_quantized(operands.at[1].tensor.dtype))
    operands.at[1] = tensor_item(b, read_quantized(b, operands.at[1]).codes);
  x.codes = apply_op(b, a, a->schema->name, operands).at[0].tensor;
  give_quantized(b, a, x);
}

// The others are rounded anew, to the parameters of the first.
static void join(Builder *b, Args *a) {
  Items operands = all_operands(b, a);
  Items parts = COPY(b, operands.at[0].items);
  Quantized first = per_tensor(b, read_with_scale(b, parts.at[0]));
  for (int i = 0; i < parts.count; i++) {
    Quantized x = per_tensor(b, read_with_scale(b, parts.at[i]));
    require_same_dtype(b, first.codes, x.codes);
    parts.at[i] = tensor_item(b, i ? quantize_like(b, as_floats(b, x), first).codes : x.codes);
  }
  operands.at[0].items = parts;
  first.codes = apply_op(b, a, a->schema->name, operands).at[0].tensor;
  give_quantized(b, a, first);
}

// These two have a scale of their own, which spreads their range over all the codes.
enum { SAME_RANGE, FROM_0_TO_1, FROM_MINUS_1_TO_1 };

static void apply_to_floats(Builder *b, Args *a) {
  Quantized x = per_tensor(b, read_with_scale(b, operand_item(b, a, 0)));
  Tensor y = apply_with_self(b, a, as_floats(b, x)).tensor;
  if (a->variant != SAME_RANGE) {
    if (dtype_info(x.codes.dtype)->bits != 8)
      fail(b, "it needs the dtype qint8 or quint8");
    int64_t least = quantization_of(b, x).min;
    x.scale = t_float(b, a->variant / 256.0);
    x.zero_point = t_int(b, fixed(a->variant == FROM_0_TO_1 ? least : least + 128));
  }
  give_quantized(b, a, quantize_like(b, y, x));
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
     "aten.max_pool3d aten._reshape_alias aten.atleast_1d aten.atleast_2d aten.diagonal "
     "aten.fliplr aten.flipud aten.movedim.int aten.numpy_T aten.pixel_shuffle "
     "aten.pixel_unshuffle aten.channel_shuffle aten.reflection_pad1d aten.reflection_pad2d "
     "aten.repeat_interleave.self_int aten.rot90 aten.tile aten.unfold aten.index.Tensor "
     "aten.max aten.min aten.upsample_nearest2d aten.upsample_nearest2d.vec prims.split_dim "
     "prims.squeeze",
     .general = pick},
    {"aten.expand_as aten.reshape_as aten.view_as", .general = pick_from_two},
    {"aten.select_scatter aten.slice_scatter", .general = pick_from_two, .variant = READS_OTHER},
    {"aten.cat aten.stack aten.hstack aten.column_stack", .general = join},
    {"aten.clamp aten.hardtanh aten.relu6 aten.threshold", .general = apply_to_floats},
    {"aten.sigmoid", .general = apply_to_floats, .variant = FROM_0_TO_1},
    {"aten.tanh", .general = apply_to_floats, .variant = FROM_MINUS_1_TO_1},
    {"prim.dtype", .general = dtype},
    {"aten.constant_pad_nd aten.pad", .general = pad},
    {"aten.relu", .general = relu},
    {"aten.mm aten.bmm aten.matmul aten.convolution", .general = contract},
};

const Family quantized_overload_family = {"quantised operands", .stages = TO_LINALG,
                                          ROWS(overloads)};
