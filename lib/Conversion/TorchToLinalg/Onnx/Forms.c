// torch-mlir's ONNX front end writes ops that PyTorch would refuse, or would give another dtype:
// there the declared type decides. This family stands ahead of each op's own, in such functions.
#include "Conversion/TorchToLinalg/Onnx/Resize.h"

#include <float.h>

static Items all_operands(Builder *b, const Args *a) {
  Items operands = {0};
  for (int i = 0; i < operand_count(a->op); i++)
    PUSH(b, operands, operand_item(b, a, i));
  return operands;
}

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
    if (a->results.at[i].kind == ITEM_TENSOR)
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

static void divide(Builder *b, Args *a) {
  Items operands = pointwise_operands(b, a);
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
  Item x = operands.at[0], y = operands.at[1];
  if (x.tensor.dtype != DTYPE_U64 || y.tensor.dtype != DTYPE_U64 || x.kind != ITEM_TENSOR) {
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

static void resize(Builder *b, Args *a) {
  Tensor resized = t_onnx_resize(b, a);
  if (is_given(resized))
    give(b, a, resized);
  else
    any_op(b, a);
}

static const Lowering rows[] = {
    {"*", .general = any_op},
    {"aten.div.Tensor aten.div.Scalar", .general = divide},
    {"aten.pow.Tensor_Tensor aten.pow.Tensor_Scalar", .general = power},
    {"aten.clamp aten.clamp.Tensor", .general = clamp},
    {"aten.add.Tensor aten.sub.Tensor", .general = on_uint64, .variant = WRAPS},
    {"aten.lt.Tensor aten.le.Tensor aten.gt.Tensor aten.ge.Tensor aten.maximum aten.minimum",
     .general = on_uint64, .variant = COMPARES},
    {"aten.to.dtype", .general = cast},
    {"aten.constant_pad_nd", .general = pad},
    {"aten.__interpolate.size_list_scale_list", .general = resize},
};

const Family onnx_family = {"forms from ONNX", ROWS(rows), .takes_limited_dtypes = true};
