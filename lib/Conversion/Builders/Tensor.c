// Creates tensors, and reads and writes single elements.
#include "Conversion/Builders/Float8.h"
#include "Conversion/Builders/Loops.h"
#include "Support/SparseEncoding.h"

#include <float.h>
#include <math.h>

void require_rank(Builder *b, Tensor x, const char *name, int least, int most) {
  int rank = x.shape.rank;
  if (rank >= least && rank <= most)
    return;
  if (least == most)
    fail(b, "%s must have %d dims, not %d", name, least, rank);
  if (most == MAX_RANK)
    fail(b, "%s must have at least %d dims, not %d", name, least, rank);
  fail(b, "%s must have %d to %d dims, not %d", name, least, most, rank);
}

void require_same_dtype(Builder *b, Tensor x, Tensor y) {
  if (x.dtype != y.dtype)
    fail(b, "the operands must have one dtype, but they are %s and %s", dtype_name(x.dtype),
         dtype_name(y.dtype));
}

void require_elements(Builder *b, Tensor x, Dims dims) {
  for (int d = 0; d < x.shape.rank; d++)
    if (has_dim(dims, d))
      require(b, x.shape.at[d], GT, fixed(0), format(b, "dim %d must not be empty", d));
}

MlirType builtin_type(Builder *b, Shape shape, Dtype dtype) {
  shape_count(b, shape); // refuses a count that overflows
  for (int d = 0; d < shape.rank; d++)
    if (is_fixed(shape.at[d]) && shape.at[d].constant < 0)
      fail(b, "it needs a tensor of shape %s", shape_text(b, shape));
  return tensor_type(static_sizes(b, shape), dtype_type(b, dtype));
}

Tensor t_wrap(Builder *b, MlirValue tensor, Dtype dtype) {
  Tensor x = {tensor, dtype};
  for (int d = 0; d < rank_of(tensor); d++)
    shape_push(b, &x.shape, size_of_dim(b, tensor, d));
  return x;
}

Tensor t_with_shape(Builder *b, Tensor x, Shape shape) {
  MlirType type = builtin_type(b, shape, x.dtype);
  // What a run-time check has just required may still be impossible, as `3 * n == 1` is.
  if (!tensors_compatible((TensorInfo){true, shape_of(b, x.value)},
                          (TensorInfo){true, shape_of_type(b, type)}))
    fail(b, "a %s can never have the shape %s", type_text(b, type_of(x.value)),
         shape_text(b, shape));
  if (!same_type(type, type_of(x.value)) && !is_sparse(x.value))
    x.value = build_value(b, "tensor.cast", type, VALUES(x.value));
  x.shape = shape;
  return x;
}

Tensor t_number(MlirValue scalar, Dtype dtype) {
  return (Tensor){scalar, dtype, .is_number = true};
}

Tensor t_float(Builder *b, double number) {
  return t_number(s_float(b, f64_type(b), number), DTYPE_F64);
}

Tensor t_int(Builder *b, Size number) { return t_number(s_size(b, number, DTYPE_I64), DTYPE_I64); }

bool number_is(Tensor x, double number) {
  double known = 0;
  return x.is_number && constant_float(x.value, &known) && known == number;
}

Tensor t_empty(Builder *b, Shape shape, Dtype dtype) {
  Values sizes = {0};
  for (int d = 0; d < shape.rank; d++)
    if (!is_fixed(shape.at[d]))
      PUSH(b, sizes, size_value(b, shape.at[d]));
  return (Tensor){build_value(b, "tensor.empty", builtin_type(b, shape, dtype), sizes), dtype,
                  shape};
}

Tensor t_filled(Builder *b, Shape shape, Dtype dtype, MlirValue element) {
  return build_named(b, "linalg.fill", VALUES(element), t_empty(b, shape, dtype), (Attrs){0});
}

Tensor t_full(Builder *b, Shape shape, Dtype dtype, double number) {
  if (is_float8(dtype))
    return t_filled(b, shape, dtype, t_item(b, t_float(b, number), dtype));
  return t_filled(b, shape, dtype, s_number(b, dtype_type(b, dtype), number));
}

Tensor t_iota(Builder *b, Size count) {
  Loops loops = begin_map(b, SHAPE(count), DTYPE_I64, (Tensors){0});
  return end_map(b, &loops, s_from_index(b, loop_index(b, 0), DTYPE_I64));
}

Tensor t_band(Builder *b, Size rows, Size columns, Relation relation, Size diagonal) {
  Loops loops = begin_map(b, SHAPE(rows, columns), DTYPE_BOOL, (Tensors){0});
  MlirValue row = loop_index(b, 0);
  MlirValue offset = s_sub(b, loop_index(b, 1), row);
  return end_map(b, &loops, s_compare(b, relation, offset, size_value(b, diagonal)));
}

Tensor t_eye(Builder *b, Size rows, Size columns, Dtype dtype) {
  return t_cast(b, t_band(b, rows, columns, EQ, fixed(0)), dtype);
}

MlirValue t_extract(Builder *b, Tensor x, Values indices) {
  Values operands = VALUES(x.value);
  APPEND(b, operands, indices);
  return build_value(b, "tensor.extract", dtype_type(b, x.dtype), operands);
}

Tensor t_insert(Builder *b, Tensor x, Values indices, MlirValue element) {
  Values operands = VALUES(element, x.value);
  APPEND(b, operands, indices);
  x.value = build_value(b, "tensor.insert", type_of(x.value), operands);
  return x;
}

MlirValue t_item(Builder *b, Tensor x, Dtype dtype) {
  Values origin = {0};
  for (int d = 0; d < x.shape.rank; d++) {
    require(b, x.shape.at[d], EQ, fixed(1), "the tensor must have one element");
    PUSH(b, origin, size_value(b, fixed(0)));
  }
  return s_convert(b, x.is_number ? x.value : t_extract(b, x, origin), x.dtype, dtype);
}

static bool fits(double number, Dtype dtype) {
  const DtypeInfo *info = dtype_info(dtype);
  if (info->category == CATEGORY_INT) {
    // An unsigned dtype takes negative numbers too, and wraps them.
    double limit = ldexp(1, info->bits - !info->is_unsigned);
    return number >= info->is_unsigned - limit && number <= limit - 1;
  }
  if (is_float8(dtype) && !isnan(number))
    return fabs(number) <= float8_max(dtype) || (isinf(number) && dtype == DTYPE_F8E5M2);
  switch (isfinite(number) ? real_dtype(dtype) : DTYPE_F64) {
  case DTYPE_F16:
    return fabs(number) <= 0x1.ffcp15;
  case DTYPE_BF16:
    return fabs(number) <= 0x1.fep127;
  case DTYPE_F32:
    return fabs(number) <= FLT_MAX;
  default:
    return true;
  }
}

void require_fits(Builder *b, Tensor x, Dtype dtype) {
  double number = 0;
  if (x.is_number && constant_float(x.value, &number) && !fits(number, dtype))
    fail(b, "%g cannot be converted to %s without overflow", number, dtype_name(dtype));
}

MlirValue t_checked_item(Builder *b, Tensor x, Dtype dtype) {
  require_fits(b, x, dtype);
  return t_item(b, x, dtype);
}

MlirValue checked_index(Builder *b, MlirValue integer, Size size, Negatives negatives) {
  MlirValue index = s_to_index(b, integer);
  MlirValue limit = size_value(b, size);
  if (negatives == WRAP_NEGATIVES) {
    MlirValue is_negative = s_is(b, index, LT, 0);
    index = s_select(b, is_negative, s_add(b, index, limit), index);
  }
  const char *message = is_fixed(size)
                            ? format(b, "index out of range for size %s", size_text(b, size))
                            : "index out of range";
  require_true(b, s_compare(b, ULT, index, limit), message);
  return index;
}
