// Ops that PyTorch defines by other ops, and that IR from elsewhere holds undecomposed.
#include "Conversion/Lowering.h"

#include <math.h>

static Item int_item(int64_t number) { return (Item){ITEM_INT, .size = fixed(number)}; }

static Tensor tensor_from(Builder *b, const Args *a, const char *op, Items operands) {
  return apply_op(b, a, op, operands).at[0].tensor;
}

//===- Other spellings of one op ------------------------------------------------------------===//

// The number of spatial dims and the mode choose the op.
static Tensor interpolate(Builder *b, const Args *a) {
  enum { NEAREST, NEAREST_EXACT };
  static const char *const stems[] = {"upsample_nearest",   "_upsample_nearest_exact",
                                      "upsample_linear",    "upsample_bilinear",
                                      "upsample_trilinear", "upsample_bicubic"};
  int mode = arg_choice(b, a, "mode", "nearest|nearest-exact|linear|bilinear|trilinear|bicubic");
  Tensor input = arg_tensor(b, a, "input");
  bool smooths = arg_flag(b, a, "antialias");
  const char *op = format(b, "aten.%s%s%dd%s.vec", smooths ? "_" : "", stems[mode],
                          input.shape.rank - 2, smooths ? "_aa" : "");
  if (!find_rule(op).family)
    fail(b, "this mode cannot resize a tensor of %d dims", input.shape.rank);
  if (arg_flag(b, a, "recompute_scale_factor"))
    fail(b, "`recompute_scale_factor` is not supported: give the sizes");
  Items operands = ITEMS(tensor_item(b, input), arg_item(b, a, "size"));
  if (mode > NEAREST_EXACT)
    PUSH(b, operands, arg_item(b, a, "align_corners"));
  PUSH(b, operands, arg_item(b, a, "scale_factor"));
  return tensor_from(b, a, op, operands);
}

// A negative amount crops, and the other side then wraps around what is left.
static Tensor wrap_around(Builder *b, Tensor x, int dim, Size before, Size after) {
  Size first = size_max(b, size_times(b, before, -1), fixed(0));
  Size length = size_add(b, size_sub(b, x.shape.at[dim], first), size_min(b, after, fixed(0)));
  before = size_max(b, before, fixed(0));
  after = size_max(b, after, fixed(0));
  require(b, size_max(b, before, after), LE, length, "the padding must not wrap more than once");
  Tensor middle = t_slice(b, x, dim, first, length);
  Tensor head = t_slice(b, middle, dim, size_sub(b, length, before), before);
  Tensor tail = t_slice(b, middle, dim, fixed(0), after);
  return t_cat(b, TENSORS(head, middle, tail), dim);
}

static Tensor pad(Builder *b, const Args *a) {
  enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };
  int mode = arg_choice(b, a, "mode", "constant|reflect|replicate|circular");
  Items operands = ITEMS(arg_item(b, a, "self"), arg_item(b, a, "pad"));
  if (mode == CONSTANT) {
    PUSH(b, operands, has_arg(b, a, "value") ? arg_item(b, a, "value") : int_item(0));
    return tensor_from(b, a, "aten.constant_pad_nd", operands);
  }
  Sizes amounts = arg_sizes(b, a, "pad");
  int dims = amounts.count / 2;
  if (amounts.count % 2 || dims < 1 || dims > 3 || arg_float_or(b, a, "value", 0) != 0)
    fail(b, "this mode takes two amounts for each of 1 to 3 dims, and no value");
  if (mode != CIRCULAR) {
    const char *stem = mode == REFLECT ? "reflection" : "replication";
    return tensor_from(b, a, format(b, "aten.%s_pad%dd", stem, dims), operands);
  }
  Tensor x = arg_ranked(b, a, "self", dims + 1, dims + 2);
  for (int i = 0; i < dims; i++)
    x = wrap_around(b, x, x.shape.rank - 1 - i, amounts.at[2 * i], amounts.at[2 * i + 1]);
  return x;
}

static void embedding_bag(Builder *b, Args *a) {
  Items operands = {0};
  for (int i = 0; i <= argument_position(a->schema, "include_last_offset"); i++)
    PUSH(b, operands, operand_item(b, a, i));
  Item padding = int_item(-1);
  if (has_arg(b, a, "padding_idx")) {
    Size count = dim_size(arg_tensor(b, a, "weight"), 0);
    Size given = arg_size(b, a, "padding_idx");
    require(b, given, GE, size_times(b, count, -1), "`padding_idx` must name a row");
    require(b, given, LT, count, "`padding_idx` must name a row");
    padding.size = size_mod(b, given, count);
  }
  PUSH(b, operands, padding);
  a->results = apply_op(b, a, "aten._embedding_bag_forward_only", operands);
}

static Tensor collapse(Builder *b, const Args *a) {
  Items operands = ITEMS(arg_item(b, a, "a"), arg_item(b, a, "start"), arg_item(b, a, "end"));
  return tensor_from(b, a, "aten.flatten.using_ints", operands);
}

static Tensor split_dim(Builder *b, const Args *a) {
  Item sizes = {ITEM_LIST, .items = ITEMS(arg_item(b, a, "outer_length"), int_item(-1))};
  Items operands = ITEMS(arg_item(b, a, "a"), arg_item(b, a, "dim"), sizes);
  return tensor_from(b, a, "aten.unflatten.int", operands);
}

//===- Tensors from lists -------------------------------------------------------------------===//

static Tensor vector_of(Builder *b, Tensors numbers, Dtype dtype) {
  Shape shape = SHAPE(fixed(numbers.count));
  Values elements = {0};
  for (int i = 0; i < numbers.count; i++)
    PUSH(b, elements, t_checked_item(b, numbers.at[i], dtype));
  MlirType type = builtin_type(b, shape, dtype);
  return (Tensor){build_value(b, "tensor.from_elements", type, elements), dtype, shape};
}

static Tensor from_list(Builder *b, const Args *a) {
  Items items = arg_item(b, a, "data").items;
  Tensors numbers = {0};
  for (int i = 0; i < items.count; i++) {
    if (items.at[i].kind != ITEM_INT && items.at[i].kind != ITEM_NUMBER)
      fail(b, "`data` must be a flat list of numbers");
    PUSH(b, numbers, item_operand(b, items.at[i]));
  }
  Dtype natural = numbers.count ? result_dtype(b, numbers) : DTYPE_F32;
  return vector_of(b, numbers, arg_dtype(b, a, "dtype", natural));
}

static Tensor shape_as_tensor(Builder *b, const Args *a) {
  Shape shape = arg_tensor(b, a, "self").shape;
  Tensors sizes = {0};
  for (int d = 0; d < shape.rank; d++)
    PUSH(b, sizes, t_int(b, shape.at[d]));
  return vector_of(b, sizes, DTYPE_I64);
}

//===- Matmuls ------------------------------------------------------------------------------===//

static Tensor outer(Builder *b, const Args *a) {
  Tensor column = t_unsqueeze(b, arg_ranked(b, a, "self", 1, 1), 1);
  return t_mul(b, column, arg_ranked(b, a, "vec2", 1, 1));
}

// The batch joins K, which makes one matmul of them all.
static Tensor addbmm(Builder *b, const Args *a) {
  Tensor lhs = arg_ranked(b, a, "batch1", 3, 3);
  Tensor rhs = arg_ranked(b, a, "batch2", 3, 3);
  require_equal(b, lhs.shape.at[0], rhs.shape.at[0], "the batch sizes must be equal");
  require_equal(b, lhs.shape.at[2], rhs.shape.at[1], "the inner sizes must be equal");
  lhs = t_flatten(b, t_transpose(b, lhs, 0, 1), 1, 3);
  rhs = t_flatten(b, rhs, 0, 2);
  Items operands = ITEMS(arg_item(b, a, "self"), tensor_item(b, lhs), tensor_item(b, rhs),
                         arg_item(b, a, "beta"), arg_item(b, a, "alpha"));
  return tensor_from(b, a, "aten.addmm", operands);
}

//===- Elementwise formulas -----------------------------------------------------------------===//

static Tensor glu(Builder *b, const Args *a) {
  Tensor self = arg_ranked(b, a, "self", 1, MAX_RANK);
  require_dtype(b, self.dtype, FLOATS);
  int dim = arg_dim(b, a, "dim", self.shape.rank);
  require(b, size_mod(b, self.shape.at[dim], fixed(2)), EQ, fixed(0), "the dim must be even");
  Size half = size_div(b, self.shape.at[dim], fixed(2));
  Tensor x = t_widen(b, self);
  Tensor gate = t_apply(b, "aten.sigmoid", TENSORS(t_slice(b, x, dim, half, half)));
  return t_narrow(b, t_mul(b, t_slice(b, x, dim, fixed(0), half), gate), self.dtype);
}

static Tensor prelu(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Tensor weight = arg_ranked(b, a, "weight", 0, 1);
  require_dtype(b, x.dtype, FLOATS);
  require_same_dtype(b, x, weight);
  Shape per_channel = shape_of_ones(x.shape);
  if (x.shape.rank > 1 && !size_is(dim_size(weight, 0), 1))
    per_channel.at[1] = x.shape.at[1];
  Tensor leak = t_mul(b, t_reshape(b, weight, per_channel), x);
  Tensor zero = t_float(b, 0);
  return t_where(b, t_apply(b, "aten.gt.Tensor", TENSORS(x, zero)), x, leak);
}

static Tensor round_decimals(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  double decimals = (double)arg_int(b, a, "decimals");
  require_dtype(b, self.dtype, FLOATS);
  Tensor x = t_cast(b, self, compute_dtype(self.dtype));
  Tensor scale = t_float(b, pow(10, fabs(decimals)));
  Tensor whole = t_apply(b, "aten.round", TENSORS((decimals < 0 ? t_div : t_mul)(b, x, scale)));
  return t_narrow(b, (decimals < 0 ? t_mul : t_div)(b, whole, scale), self.dtype);
}

static Tensor is_close(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Tensor y = arg_tensor(b, a, "other");
  double relative = arg_float(b, a, "rtol");
  double absolute = arg_float(b, a, "atol");
  require_same_dtype(b, x, y);
  if (!(relative >= 0 && absolute >= 0))
    fail(b, "the tolerances must not be negative");
  Tensor close = t_apply(b, "aten.eq.Tensor", TENSORS(x, y));
  if (arg_flag(b, a, "equal_nan")) {
    Tensor is_nan = t_apply(b, "aten.isnan", TENSORS(x));
    close = t_add(b, close, t_mul(b, is_nan, t_apply(b, "aten.isnan", TENSORS(y))));
  }
  if (relative == 0 && absolute == 0)
    return close;
  y = t_cast(b, y, dtype_in(y.dtype, INTEGRAL) ? DTYPE_F32 : y.dtype);
  Tensor allowed = t_apply(b, "aten.abs", TENSORS(t_mul(b, y, t_float(b, relative))));
  allowed = t_add(b, allowed, t_float(b, absolute));
  Tensor gap = t_apply(b, "aten.abs", TENSORS(t_sub(b, x, y)));
  Tensor within = t_apply(b, "aten.le.Tensor", TENSORS(gap, allowed));
  return t_add(b, close, t_mul(b, within, t_apply(b, "aten.isfinite", TENSORS(gap))));
}

static const Lowering rows[] = {
    {"aten.__interpolate.size_list_scale_list", .lower = interpolate},
    {"aten.pad", .lower = pad},
    {"aten.embedding_bag aten.embedding_bag.padding_idx", .general = embedding_bag},
    {"prims.collapse", .lower = collapse},
    {"prims.split_dim", .lower = split_dim},
    {"aten.tensor", .lower = from_list},
    {"aten._shape_as_tensor", .lower = shape_as_tensor},
    {"aten.outer", .lower = outer},
    {"aten.addbmm", .lower = addbmm},
    {"aten.glu", .lower = glu},
    {"aten.prelu", .lower = prelu},
    {"aten.round.decimals", .lower = round_decimals},
    {"aten.isclose", .lower = is_close},
};

const Family composite_family = {"composite ops", .stages = TO_LINALG, ROWS(rows)};
