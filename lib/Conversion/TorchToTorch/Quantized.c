// The passes that bring PT2E's quantise and dequantise ops to quantised tensors, and products of
// those to integers. Tallow's own back ends need neither: they fuse a decode with its matmul.
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"

//===- torch-match-quantized-custom-ops ------------------------------------------------------===//

static Dtype quantized_dtype(Dtype codes) {
  static const Dtype pairs[][2] = {
      {DTYPE_I8, DTYPE_QINT8}, {DTYPE_U8, DTYPE_QUINT8}, {DTYPE_I32, DTYPE_QINT32}};
  for (int i = 0; i < COUNT(pairs); i++)
    if (pairs[i][0] == codes)
      return pairs[i][1];
  return DTYPE_UNKNOWN;
}

// The operands are the input, the scale, the zero point, and the least and the greatest code.
static void match_quantize(Builder *b, MlirOperation op) {
  MlirType codes = type_of(result(op, 0));
  Dtype dtype = quantized_dtype(tensor_info(codes).dtype);
  if (dtype == DTYPE_UNKNOWN || tensor_info(type_of(operand(op, 0))).dtype != DTYPE_F32)
    return;
  MlirValue code = build_torch_int(b, dtype);
  MlirValue x = build_typed_op(b, "aten.quantize_per_tensor", with_dtype(b, codes, dtype),
                               VALUES(operand(op, 0), operand(op, 1), operand(op, 2), code));
  x = build_typed_op(b, "aten.int_repr", codes, VALUES(x));
  x = build_typed_op(b, "aten.clamp", codes, VALUES(x, operand(op, 3), operand(op, 4)));
  replace_op(op, VALUES(x));
}

static void match_dequantize(Builder *b, MlirOperation op, bool is_per_channel) {
  MlirType codes = type_of(operand(op, 0));
  Dtype dtype = quantized_dtype(tensor_info(codes).dtype);
  if (dtype == DTYPE_UNKNOWN || tensor_info(type_of(result(op, 0))).dtype != DTYPE_F32 ||
      (is_per_channel && !is_torch_tensor(type_of(operand(op, 2)))))
    return;
  Values operands = operands_of(b, op);
  operands.count = is_per_channel ? 4 : 3; // up to the zero point or the axis
  const char *name = is_per_channel ? "aten._make_per_channel_quantized_tensor"
                                    : "aten._make_per_tensor_quantized_tensor";
  MlirValue x = build_typed_op(b, name, with_dtype(b, codes, dtype), operands);
  x = build_typed_op(b, "aten.dequantize.self", type_of(result(op, 0)), VALUES(x));
  replace_op(op, VALUES(x));
}

void match_quantized_ops(Builder *b, MlirOperation root) {
  Ops ops = only_listed(b, ops_under(b, root), "torch.operator");
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    move_before(b, op);
    if (any_value(operands_of(b, op), is_mutable) || any_value(results_of(b, op), is_mutable))
      continue;
    if (torch_op_is(op, "quantized_decomposed.quantize_per_tensor"))
      match_quantize(b, op);
    else if (torch_op_is(op, "quantized_decomposed.dequantize_per_tensor"))
      match_dequantize(b, op, false);
    else if (torch_op_is(op, "quantized_decomposed.dequantize_per_channel"))
      match_dequantize(b, op, true);
  }
}

//===- torch-fuse-quantized-ops --------------------------------------------------------------===//

// A tensor of 8-bit codes with one scale, ahead of the views through which a product reads it.
typedef struct {
  MlirOperation maker; // null if the operand is no such thing
  Ops views;           // the last first
} Source;

static Source find_source(Builder *b, MlirValue value) {
  static const char views[] = "torch.aten.t torch.aten.transpose.int torch.aten.permute "
                              "torch.aten.view torch.aten.reshape torch.aten.slice.Tensor";
  Source source = {0};
  for (; is_listed(definer(value), views); value = operand(definer(value), 0))
    PUSH(b, source.views, definer(value));
  if (!is_listed(definer(value), "torch.aten.dequantize.self torch.aten.dequantize.tensor"))
    return source;
  value = operand(definer(value), 0);
  Dtype dtype = tensor_info(type_of(value)).dtype;
  if ((dtype == DTYPE_QINT8 || dtype == DTYPE_QUINT8) && !is_mutable(value) &&
      is_listed(definer(value),
                "torch.aten._make_per_tensor_quantized_tensor torch.aten.quantize_per_tensor"))
    source.maker = definer(value);
  return source;
}

static MlirValue view_codes(Builder *b, Source source) {
  MlirValue x = result(source.maker, 0);
  for (int i = source.views.count - 1; i >= 0; i--) {
    MlirOperation view = source.views.at[i];
    Values operands = operands_of(b, view);
    operands.at[0] = x;
    MlirType type = with_dtype(b, type_of(result(view, 0)), tensor_info(type_of(x)).dtype);
    x = result(build_like(b, view, operands, TYPES(type)), 0);
  }
  return x;
}

// The bias stays a float, and so loses nothing.
static MlirValue add_bias(Builder *b, MlirValue x, MlirValue bias) {
  Ints sizes = COPY(b, INTS(-1));
  while (sizes.count + 1 < tensor_info(type_of(x)).sizes.count)
    PUSH(b, sizes, 1);
  MlirValue list = build_int_list(b, sizes);
  TensorInfo column = tensor_info(type_of(bias));
  sizes.at[0] = column.ranked && column.sizes.count ? column.sizes.at[0] : DYNAMIC;
  MlirType type =
      torch_tensor_type(b->context, TORCH_VTENSOR, (TensorInfo){true, sizes, column.dtype});
  bias = build_typed_op(b, "aten.view", type, VALUES(bias, list));
  MlirValue one = build_torch_int(b, 1);
  return build_typed_op(b, "aten.add.Tensor", type_of(x), VALUES(x, bias, one));
}

static void fuse_product(Builder *b, MlirOperation op) {
  MlirType type = type_of(result(op, 0));
  Source lhs = find_source(b, operand(op, 0)), rhs = find_source(b, operand(op, 1));
  Values operands = operands_of(b, op);
  MlirValue bias = operands.count > 2 ? operands.at[2] : (MlirValue){0};
  TorchKind bias_kind = bias.ptr ? torch_kind(type_of(bias)) : TORCH_NONE;
  if (!lhs.maker.ptr || !rhs.maker.ptr || is_mutable(result(op, 0)) ||
      (bias_kind != TORCH_NONE && (bias_kind != TORCH_VTENSOR || !tensor_info(type).ranked)))
    return;
  move_before(b, op);
  operands.at[0] = view_codes(b, lhs);
  operands.at[1] = view_codes(b, rhs);
  if (bias.ptr)
    operands.at[2] = build_torch_none(b);
  MlirValue x = result(build_like(b, op, operands, TYPES(with_dtype(b, type, DTYPE_I32))), 0);
  MlirValue scale = build_typed_op(b, "aten.mul.float", torch_type(b->context, TORCH_FLOAT),
                                   VALUES(operand(lhs.maker, 1), operand(rhs.maker, 1)));
  MlirValue zero = build_torch_int(b, 0);
  x = build_typed_op(b, "aten._make_per_tensor_quantized_tensor", with_dtype(b, type, DTYPE_QINT32),
                     VALUES(x, scale, zero));
  x = build_typed_op(b, "aten.dequantize.self", type, VALUES(x));
  replace_op(op, VALUES(bias_kind == TORCH_NONE ? x : add_bias(b, x, bias)));
}

void fuse_quantized_ops(Builder *b, MlirOperation root) {
  Ops ops = only_listed(b, ops_under(b, root),
                        "torch.aten.mm torch.aten.bmm torch.aten.matmul torch.aten.convolution");
  for (int i = 0; i < ops.count; i++)
    fuse_product(b, ops.at[i]);
}
