// Ops that make a tensor from numbers and positions.
#include "Conversion/Lowering.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>

//===- Fills --------------------------------------------------------------------------------===//

enum { UNDEFINED, ZEROS, ONES, GIVEN };

// The shape and the dtype come from the arguments, or else from `self`.
static Tensor fill(Builder *b, const Args *a) {
  Tensor model = arg_optional(b, a, "self");
  Shape shape = has_arg(b, a, "size") ? arg_shape(b, a, "size") : model.shape;
  Tensor value =
      a->variant == GIVEN ? arg_operand(b, a, "fill_value|value") : t_float(b, a->variant == ONES);
  require_rank(b, value, "the value", 0, 0);
  Dtype dtype =
      arg_tensor_options(b, a, is_given(model) ? model.dtype : result_dtype(b, TENSORS(value)));
  if (a->variant == UNDEFINED)
    return t_empty(b, shape, dtype);
  return t_filled(b, shape, dtype, t_checked_item(b, value, dtype));
}

enum { DEFAULT_FLOAT, DEFAULT_OF_CATEGORY, EXACT_DTYPE };

static Tensor from_number(Builder *b, const Args *a) {
  Tensor number = arg_operand(b, a, "s|t|a");
  const Dtype dtypes[] = {DTYPE_F32, result_dtype(b, TENSORS(number)), number.dtype};
  Dtype dtype = arg_tensor_options(b, a, dtypes[a->variant]);
  // torch-mlir's importer wraps a float operand as float32, where PyTorch's op gives float64.
  if (a->variant == EXACT_DTYPE && dtype == DTYPE_F64 &&
      tensor_info(type_of(result(a->op, 0))).dtype == DTYPE_F32)
    dtype = DTYPE_F32;
  return t_filled(b, (Shape){0}, dtype, t_item(b, number, dtype));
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

//===- Ranges -------------------------------------------------------------------------------===//

static const char wrong_direction[] = "the step must lead from the start to the end";

static Size integer_count(Builder *b, Size start, Size end, Size step) {
  require(b, step, NE, fixed(0), "the step must not be zero");
  Size distance = size_sub(b, end, start);
  require_no_overflow(b, distance);
  MlirValue ascends = size_compare(b, step, GT, fixed(0));
  Size forward = size_select(b, ascends, distance, size_times(b, distance, -1));
  require(b, forward, GE, fixed(0), wrong_direction);
  return size_ceil_div(b, distance, step);
}

static Size float_count(Builder *b, Tensors bounds) {
  static const double limit = 0x1p62;
  MlirValue x[3];
  double known[3] = {0};
  bool is_static = true;
  for (int i = 0; i < 3; i++) {
    x[i] = t_item(b, bounds.at[i], DTYPE_F64);
    is_static &= constant_float(x[i], &known[i]);
  }
  if (is_static) {
    double steps = (known[1] - known[0]) / known[2];
    if (!(steps >= 0 && steps < limit))
      fail(b, wrong_direction);
    return fixed((int64_t)ceil(steps));
  }
  MlirValue steps = s_div(b, s_sub(b, x[1], x[0]), x[2]);
  require_true(b, s_is(b, steps, GE, 0), wrong_direction);
  require_true(b, s_is(b, steps, LT, limit), wrong_direction);
  return size_of(b, s_convert(b, s_math(b, "ceil", steps), DTYPE_F64, DTYPE_I64));
}

// For int64, PyTorch 2.13 does so before it counts. IR that names no release may show by its type
// that a later one wrote it.
static bool truncates_bounds(Builder *b, const Args *a, Size exact_count) {
  Ints declared = tensor_info(type_of(result(a->op, 0))).sizes;
  return !follows_pytorch(b, 2, 14) &&
         !(declared.count == 1 && size_is(exact_count, declared.at[0]));
}

static Size whole_bound(Builder *b, const Args *a, const char *name, int64_t otherwise) {
  Item x = arg_item(b, a, name);
  if (x.kind != ITEM_NUMBER || x.tensor.dtype == DTYPE_BOOL)
    return arg_size_or(b, a, name, fixed(otherwise));
  double known = 0;
  bool is_known = constant_float(x.tensor.value, &known) && fabs(known) < 0x1p63;
  return is_known ? fixed((int64_t)known) : size_of(b, t_item(b, x.tensor, DTYPE_I64));
}

static Tensor arange(Builder *b, const Args *a) {
  Tensor start = has_arg(b, a, "start") ? arg_operand(b, a, "start") : t_int(b, fixed(0));
  Tensor end = arg_operand(b, a, "end");
  Tensor step = has_arg(b, a, "step") ? arg_operand(b, a, "step") : t_int(b, fixed(1));
  Tensors bounds = TENSORS(start, end, step);
  bool are_integers = dtype_in(result_dtype(b, bounds), INTEGRAL);
  Dtype dtype = arg_tensor_options(b, a, are_integers ? DTYPE_I64 : DTYPE_F32);
  require_dtype(b, result_dtype(b, bounds), REALS);
  require_dtype(b, dtype, NUMBERS);
  Size count = are_integers ? fixed(0) : float_count(b, bounds);
  if (are_integers || (dtype == DTYPE_I64 && truncates_bounds(b, a, count))) {
    Size first = whole_bound(b, a, "start", 0);
    Size last = whole_bound(b, a, "end", 0);
    count = integer_count(b, first, last, whole_bound(b, a, "step", 1));
  }

  Dtype wide = are_integers || dtype_in(dtype, INTEGERS) ? DTYPE_I64 : DTYPE_F64;
  Loops loops = begin_map(b, SHAPE(count), dtype, (Tensors){0});
  MlirValue position = s_from_index(b, loop_index(b, 0), wide);
  MlirValue offset = s_mul(b, position, t_item(b, step, wide));
  return end_map(b, &loops, s_convert(b, s_add(b, offset, t_item(b, start, wide)), wide, dtype));
}

// Each half counts from its own end, so that both ends are exact.
static Tensor linspace(Builder *b, const Args *a) {
  Tensor start = arg_operand(b, a, "start");
  Tensor end = arg_operand(b, a, "end");
  Shape shape = arg_shape(b, a, "steps");
  Dtype dtype =
      arg_tensor_options(b, a, promote_types(DTYPE_F32, result_dtype(b, TENSORS(start, end))));
  require_dtype(b, dtype, NUMBERS);
  Dtype wide = dtype_in(dtype, INTEGERS) ? DTYPE_F64 : compute_dtype(dtype);
  MlirValue first = s_convert(b, t_checked_item(b, start, dtype), dtype, wide);
  MlirValue last = s_convert(b, t_checked_item(b, end, dtype), dtype, wide);
  MlirValue gaps = size_value(b, size_max(b, size_plus(b, shape.at[0], -1), fixed(1)));
  MlirValue distance = s_sub(b, last, first);
  MlirValue step = s_div(b, distance, s_from_index(b, gaps, wide));
  MlirValue half = size_value(b, size_max(b, size_div(b, shape.at[0], fixed(2)), fixed(1)));

  Loops loops = begin_map(b, shape, dtype, (Tensors){0});
  MlirValue position = loop_index(b, 0);
  MlirValue is_early = s_compare(b, LT, position, half);
  MlirValue steps = s_select(b, is_early, position, s_sub(b, position, gaps));
  MlirValue offset = s_mul(b, step, s_from_index(b, steps, wide));
  MlirValue value = s_add(b, s_select(b, is_early, first, last), offset);
  return end_map(b, &loops, s_convert(b, value, wide, dtype));
}

//===- Triangles ----------------------------------------------------------------------------===//

static Tensor eye(Builder *b, const Args *a) {
  Size rows = arg_shape(b, a, "n").at[0];
  Size columns = has_arg(b, a, "m") ? arg_shape(b, a, "m").at[0] : rows;
  Dtype dtype = arg_tensor_options(b, a, DTYPE_F32);
  return t_eye(b, rows, columns, dtype);
}

static Tensor triangle(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 2, MAX_RANK);
  const Size *matrix = &x.shape.at[x.shape.rank - 2];
  Tensor kept = t_band(b, matrix[0], matrix[1], (Relation)a->variant, arg_size(b, a, "diagonal"));
  return t_where(b, kept, x, t_number(s_bool(b, false), DTYPE_BOOL));
}

static const Lowering rows[] = {
    {"aten.empty.memory_format aten.empty_strided aten.empty_permuted aten.empty_like "
     "aten.new_empty aten.new_empty_strided",
     .lower = fill, .variant = UNDEFINED},
    {"aten.zeros aten._efficientzerotensor aten.zeros_like aten.new_zeros aten.zero", .lower = fill,
     .variant = ZEROS},
    {"aten.ones aten.ones_like aten.new_ones", .lower = fill, .variant = ONES},
    {"aten.full aten.full_like aten.new_full aten.fill.Scalar aten.fill.Tensor", .lower = fill,
     .variant = GIVEN},
    {"aten.scalar_tensor", .lower = from_number, .variant = DEFAULT_FLOAT},
    {"aten.tensor.bool aten.tensor.int aten.tensor.float", .lower = from_number,
     .variant = DEFAULT_OF_CATEGORY},
    {"prim.NumToTensor.Scalar prim.NumToTensor.bool", .lower = from_number, .variant = EXACT_DTYPE},
    {"aten.tensor", .lower = from_list},
    {"aten._shape_as_tensor", .lower = shape_as_tensor},
    {"aten.arange aten.arange.start aten.arange.start_step", .lower = arange},
    {"aten.linspace", .lower = linspace},
    {"aten.eye aten.eye.m", .lower = eye},
    {"aten.tril", .lower = triangle, .variant = LE},
    {"aten.triu", .lower = triangle, .variant = GE},
};

const Family creation_family = {"creation", .stages = TO_LINALG, ROWS(rows)};
