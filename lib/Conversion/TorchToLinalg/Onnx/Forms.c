// torch-mlir's ONNX front end writes ops that PyTorch would refuse, or would give another dtype:
// there the declared type decides. This family stands ahead of each op's own, in such functions.
#include "Conversion/TorchToLinalg/Onnx/Pad.h"
#include "Conversion/TorchToLinalg/Onnx/Resize.h"

#include <float.h>

static Dtype declared_dtype(const Args *a, int position) {
  return tensor_info(type_of(result(a->op, position))).dtype;
}

static Dims unit_dims(Shape shape) {
  Dims dims = 0;
  for (int d = 0; d < shape.rank; d++)
    dims |= size_is(shape.at[d], 1) ? one_dim(d) : 0;
  return dims;
}

// The declared type may have another dtype, and more or fewer dims of size 1. One of a lower
// category would lose what ONNX keeps, so it is left to be refused.
static Tensor as_declared(Builder *b, Tensor x, TensorInfo declared) {
  if (declared.dtype != DTYPE_UNKNOWN && category_of(declared.dtype) >= category_of(x.dtype) &&
      !is_quantized(declared.dtype) && !is_quantized(x.dtype))
    x = t_cast(b, x, declared.dtype);
  if (!declared.ranked || declared.sizes.count == x.shape.rank)
    return x;
  Shape rest = shape_without(x.shape, unit_dims(x.shape)), shape = {0};
  int next = 0;
  for (int d = 0; d < declared.sizes.count; d++)
    shape_push(b, &shape,
               declared.sizes.at[d] == 1 || next++ >= rest.rank ? fixed(1) : rest.at[next - 1]);
  return next == rest.rank ? t_reshape(b, x, shape) : x;
}

static void lower_as(Builder *b, Args *a, const char *name, Items operands) {
  a->results = apply_op(b, a, name, operands);
  for (int i = 0; i < a->results.count && i < result_count(a->op); i++)
    if (i > 0 && !is_used(result(a->op, i))) // Its declared type may be any.
      a->results.at[i] = (Item){ITEM_NONE};
    else if (a->results.at[i].kind == ITEM_TENSOR)
      a->results.at[i].tensor =
          as_declared(b, a->results.at[i].tensor, tensor_info(type_of(result(a->op, i))));
}

// ONNX computes in its wider unsigned integers, and an `alpha` is always a float.
static Items pointwise_operands(Builder *b, const Args *a) {
  Items operands = all_operands(b, a);
  for (Item *x = operands.at; x != operands.at + operands.count; x++)
    if (x->kind == ITEM_TENSOR && (x->tensor.dtype == DTYPE_U16 || x->tensor.dtype == DTYPE_U32))
      x->tensor = t_cast(b, x->tensor, DTYPE_I64);
  int alpha = argument_position(a->schema, "alpha");
  if (alpha >= 0 && number_is(operands.at[alpha].tensor, 1))
    operands.at[alpha] = (Item){ITEM_INT, .size = fixed(1)};
  return operands;
}

static void any_op(Builder *b, Args *a) {
  bool is_elementwise = is_pointwise(find_rule(a->schema->name));
  lower_as(b, a, a->schema->name, is_elementwise ? pointwise_operands(b, a) : all_operands(b, a));
}

static bool are_uint64(Items operands) {
  return operands.at[0].kind == ITEM_TENSOR && operands.at[0].tensor.dtype == DTYPE_U64 &&
         operands.at[1].kind == ITEM_TENSOR && operands.at[1].tensor.dtype == DTYPE_U64;
}

enum { QUOTIENT, REMAINDER, SHIFT_LEFT, SHIFT_RIGHT };

// The ops in which uint64 differs from int64 by more than its order.
static void unsigned_op(Builder *b, Args *a) {
  static const char *const ops[] = {"arith.divui", "arith.remui", "arith.shli", "arith.shrui"};
  if (!are_uint64(all_operands(b, a))) {
    any_op(b, a);
    return;
  }
  Tensor x = arg_tensor(b, a, "self"), y = arg_tensor(b, a, "other");
  Loops loops = begin_map(b, broadcast_shapes(b, x.shape, y.shape), DTYPE_U64, TENSORS(x, y));
  bool shifts = a->variant >= SHIFT_LEFT;
  MlirValue is_out = shifts ? s_is(b, loops.in[1], UGE, 64) : s_is(b, loops.in[1], EQ, 0);
  if (!shifts)
    require_true(b, s_not(b, is_out), "division by zero");
  MlirValue value = s_binary(b, ops[a->variant], loops.in[0], s_unless(b, is_out, 1, loops.in[1]));
  give(b, a, end_map(b, &loops, s_unless(b, is_out, 0, value)));
}

static void divide(Builder *b, Args *a) {
  Items operands = pointwise_operands(b, a);
  if (are_uint64(operands)) {
    unsigned_op(b, a);
    return;
  }
  Dtype dtype = declared_dtype(a, 0);
  bool truncates = dtype != DTYPE_UNKNOWN && dtype_in(dtype, INTEGERS);
  if (truncates)
    PUSH(b, operands, (Item){ITEM_TEXT, .text = "trunc"});
  lower_as(b, a, format(b, "%s%s", a->schema->name, truncates ? "_mode" : ""), operands);
}

static void clamp(Builder *b, Args *a) {
  if (has_arg(b, a, "min") || has_arg(b, a, "max"))
    any_op(b, a);
  else
    give(b, a, arg_tensor(b, a, "self"));
}

enum { WRAPS, COMPARES };

// On int64 these ops give the same bits, or the same order once the top bit is flipped.
static void on_uint64(Builder *b, Args *a) {
  Items operands = pointwise_operands(b, a);
  if (!are_uint64(operands)) {
    any_op(b, a);
    return;
  }
  Tensor flip = t_int(b, fixed(a->variant == COMPARES ? INT64_MIN : 0));
  for (int i = 0; i < 2; i++) {
    Tensor bits = t_cast(b, operands.at[i].tensor, DTYPE_I64);
    operands.at[i].tensor = t_apply(b, "aten.bitwise_xor.Tensor", TENSORS(bits, flip));
  }
  Tensor value = apply_op(b, a, a->schema->name, operands).at[0].tensor;
  if (value.dtype != DTYPE_BOOL)
    value = t_cast(b, t_apply(b, "aten.bitwise_xor.Tensor", TENSORS(value, flip)), DTYPE_U64);
  give(b, a, value);
}

static void power(Builder *b, Args *a) {
  Items operands = pointwise_operands(b, a);
  if (declared_dtype(a, 0) == DTYPE_F64)
    operands.at[0].tensor = t_cast(b, arg_tensor(b, a, "self"), DTYPE_F64);
  lower_as(b, a, a->schema->name, operands);
}

// A quantised dtype stands for that of its codes.
static void cast(Builder *b, Args *a) {
  Items operands = all_operands(b, a);
  const DtypeInfo *wanted = dtype_info(arg_int(b, a, "dtype"));
  if (wanted && wanted->quantized && declared_dtype(a, 0) != DTYPE_UNKNOWN)
    operands.at[1] = (Item){ITEM_INT, .size = fixed(declared_dtype(a, 0))};
  lower_as(b, a, a->schema->name, operands);
}

// Ahead of a max pool, the lowest float64 or int64 stands for the lowest value of the dtype.
static void pad(Builder *b, Args *a) {
  Items operands = all_operands(b, a);
  Item *value = &operands.at[2];
  Dtype dtype = arg_tensor(b, a, "self").dtype;
  if (value->kind == ITEM_INT ? size_is(value->size, INT64_MIN)
                              : number_is(value->tensor, -DBL_MAX))
    *value = tensor_item(b, t_number(s_lowest(b, dtype), dtype));
  lower_as(b, a, a->schema->name, operands);
}

// PyTorch pads only the spatial dims of an image or of a batch of them.
static void pad_from_edges(Builder *b, Args *a) {
  int mode = has_arg(b, a, "mode") ? find_word("reflect replicate circular", arg_text(b, a, "mode"))
                                   : a->variant;
  Tensor x = arg_tensor(b, a, "self");
  Sizes amounts = arg_sizes(b, a, "pad|padding");
  int others = x.shape.rank - (amounts.count / 2);
  if (mode < 0 || (amounts.count <= 6 && others >= 1 && others <= 2))
    any_op(b, a);
  else
    give(b, a, t_onnx_pad(b, x, amounts, (PadMode)mode));
}

static void gemm(Builder *b, Args *a) { lower_as(b, a, "aten.matmul", all_operands(b, a)); }

// A dilation that the node leaves out comes as 0.
static void deform_conv(Builder *b, Args *a) {
  Items operands = all_operands(b, a);
  int first = argument_position(a->schema, "dilation_h");
  for (int i = first; i < first + 2; i++)
    if (size_is(operands.at[i].size, 0))
      operands.at[i].size = fixed(1);
  lower_as(b, a, a->schema->name, operands);
}

// The sizes may be those of the whole result, and the indices then count through all of that.
static void unpool(Builder *b, Args *a) {
  Items operands = all_operands(b, a);
  Items *sizes = &operands.at[2].items;
  int dims = spatial_dims(a);
  if (sizes->count == dims + 2) {
    Tensor plane = t_int(b, shape_count(b, shape_tail(arg_shape(b, a, "output_size"), 2)));
    operands.at[1].tensor =
        t_apply(b, "aten.remainder.Scalar", TENSORS(operands.at[1].tensor, plane));
    *sizes = (Items){sizes->at + 2, dims};
  }
  lower_as(b, a, a->schema->name, operands);
}

// ONNX divides by the scale and rounds before it adds the zero point, which settles ties otherwise.
static void quantize(Builder *b, Args *a) {
  Items operands = all_operands(b, a);
  Tensor scale = t_number(t_item(b, arg_operand(b, a, "scale"), DTYPE_F32), DTYPE_F32);
  Tensor steps = t_div(b, t_cast(b, arg_tensor(b, a, "self"), DTYPE_F32), scale);
  Items whole = ITEMS(tensor_item(b, t_apply(b, "aten.round", TENSORS(steps))),
                      tensor_item(b, t_float(b, 1)), operands.at[2], operands.at[3]);
  operands.at[0] = apply_op(b, a, "aten.int_repr", apply_op(b, a, a->schema->name, whole)).at[0];
  lower_as(b, a, "aten._make_per_tensor_quantized_tensor", operands);
}

static void resize(Builder *b, Args *a) {
  Tensor resized = t_onnx_resize(b, a);
  if (is_given(resized))
    give(b, a, resized);
  else
    any_op(b, a);
}

static const Lowering rows[] = {
    {"*", .general = any_op},
    {"aten.div.Tensor aten.div.Scalar", .general = divide, .variant = QUOTIENT},
    {"aten.pow.Tensor_Tensor aten.pow.Tensor_Scalar", .general = power},
    {"aten.clamp aten.clamp.Tensor", .general = clamp},
    {"aten.add.Tensor aten.sub.Tensor", .general = on_uint64, .variant = WRAPS},
    {"aten.lt.Tensor aten.le.Tensor aten.gt.Tensor aten.ge.Tensor aten.maximum aten.minimum",
     .general = on_uint64, .variant = COMPARES},
    {"aten.remainder.Tensor aten.fmod.Tensor", .general = unsigned_op, .variant = REMAINDER},
    {"aten.bitwise_left_shift.Tensor", .general = unsigned_op, .variant = SHIFT_LEFT},
    {"aten.bitwise_right_shift.Tensor", .general = unsigned_op, .variant = SHIFT_RIGHT},
    {"aten.pad aten.reflection_pad1d aten.reflection_pad2d aten.reflection_pad3d",
     .general = pad_from_edges, .variant = PAD_REFLECT},
    {"aten.replication_pad1d aten.replication_pad2d aten.replication_pad3d",
     .general = pad_from_edges, .variant = PAD_REPLICATE},
    {"aten.mm", .general = gemm},
    {"torchvision.deform_conv2d", .general = deform_conv},
    {"aten.max_unpool2d aten.max_unpool3d", .general = unpool},
    {"aten.quantize_per_tensor", .general = quantize},
    {"aten.to.dtype", .general = cast},
    {"aten.constant_pad_nd", .general = pad},
    {"aten.__interpolate.size_list_scale_list", .general = resize},
};

const Family onnx_family = {"forms from ONNX", ROWS(rows), .takes_limited_dtypes = true};
