// The driver of the pointwise families: promotion, broadcasting and the width of the arithmetic.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

#include <string.h>

//===- Promotion ----------------------------------------------------------------------------===//

// An operand of a lower class counts only if its category is higher.
static Dtype combine_classes(Dtype higher, Dtype lower) {
  if (higher == DTYPE_UNKNOWN || lower == DTYPE_UNKNOWN)
    return higher == DTYPE_UNKNOWN ? lower : higher;
  if (category_of(lower) <= category_of(higher))
    return higher;
  return dtype_in(higher, FLOATS) ? complex_dtype(higher) : lower;
}

Dtype common_type(Builder *b, Dtype x, Dtype y) {
  Dtype dtype = promote_types(x, y);
  if (dtype == DTYPE_UNKNOWN)
    fail(b, "%s and %s have no common dtype", dtype_name(x), dtype_name(y));
  return dtype;
}

Dtype result_dtype(Builder *b, Tensors operands) {
  static const Dtype number_dtypes[] = {DTYPE_BOOL, DTYPE_I64, DTYPE_F32, DTYPE_C64};
  enum { DIMENSIONED, ZERO_DIM, NUMBER };
  Dtype classes[] = {DTYPE_UNKNOWN, DTYPE_UNKNOWN, DTYPE_UNKNOWN};
  for (int i = 0; i < operands.count; i++) {
    Tensor x = operands.at[i];
    if (!is_given(x))
      continue;
    Dtype dtype = x.is_number ? number_dtypes[category_of(x.dtype)] : x.dtype;
    Dtype *class = &classes[x.is_number ? NUMBER : x.shape.rank == 0];
    *class = *class == DTYPE_UNKNOWN ? dtype : common_type(b, *class, dtype);
  }
  Dtype dtype =
      combine_classes(classes[DIMENSIONED], combine_classes(classes[ZERO_DIM], classes[NUMBER]));
  require_dtype(b, dtype, ALL_DTYPES);
  return dtype;
}

static Dtype common_dtype(Builder *b, const Pointwise *row, Tensors arguments, int mask_position) {
  int arity = row->arity ? row->arity : row->binary ? 2 : 1;
  Tensors operands = {0};
  for (int i = 0; i < arguments.count && operands.count < arity; i++)
    if (i != mask_position)
      PUSH(b, operands, arguments.at[i]);
  if (row->promotion == ALL_BOOL)
    return DTYPE_BOOL;
  Dtype dtype = result_dtype(b, operands);
  if (row->promotion == BOOL_TO_INT && dtype == DTYPE_BOOL)
    return DTYPE_I64;
  bool wants_float = row->promotion == INT_TO_FLOAT || row->promotion == FLOAT_TO_REAL;
  return wants_float && dtype_in(dtype, INTEGRAL) ? DTYPE_F32 : dtype;
}

static Dtype output_dtype(Promotion promotion, Dtype common) {
  switch (promotion) {
  case TO_BOOL:
    return DTYPE_BOOL;
  case TO_REAL:
  case FLOAT_TO_REAL:
    return real_dtype(common);
  case TO_COMPLEX:
    return complex_dtype(common);
  default:
    return common;
  }
}

//===- The driver ---------------------------------------------------------------------------===//

static MlirValue prepare(Builder *b, MlirValue element, Tensor source, Dtype common,
                         Precision precision) {
  MlirValue (*convert)(Builder *, MlirValue, Dtype, Dtype) =
      precision == WIDE ? s_convert_implicitly : s_convert;
  if (precision == STORED)
    return convert(b, element, source.dtype, common);
  if (precision == DOUBLE)
    return convert(b, convert(b, element, source.dtype, common), common, DTYPE_F64);
  // As in PyTorch, `half * 1e-9` does not round the factor to a half first.
  if (precision != ROUNDED && source.shape.rank == 0 && dtype_in(common, FLOATS) &&
      !is_float8(common))
    return convert(b, element, source.dtype, compute_dtype(common));
  return convert(b, convert(b, element, source.dtype, common), common, compute_dtype(common));
}

static MlirValue compute(Builder *b, const Pointwise *row, const MlirValue *x) {
  if (row->body)
    return row->body(b, x);
  if (row->unary || row->binary)
    return row->unary ? row->unary(b, x[0]) : row->binary(b, x[0], x[1]);
  if (row->complex && is_complex(type_of(x[0])))
    return row->complex(b, x[0]);
  return s_math(b, row->math, x[0]);
}

static Tensor apply_pointwise(Builder *b, const Pointwise *row, Tensors arguments,
                              int mask_position) {
  Dtype common = common_dtype(b, row, arguments, mask_position);
  require_dtype(b, common, row->takes);
  if (mask_position >= 0 && arguments.at[mask_position].dtype != DTYPE_BOOL)
    fail(b, "`%s` must be a bool tensor", row->mask);
  Dtype dtype = output_dtype(row->promotion, common);
  require_dtype(b, dtype, ALL_DTYPES);

  Shape shape = {0};
  Tensors inputs = {0};
  for (int i = 0; i < arguments.count; i++)
    if (is_given(arguments.at[i])) {
      shape = broadcast_shapes(b, shape, arguments.at[i].shape);
      PUSH(b, inputs, arguments.at[i]);
    }
  Loops loops = begin_map(b, shape, dtype, inputs);
  MlirValue *x = NEW(b, MlirValue, arguments.count + 1);
  for (int i = 0, next = 0; i < arguments.count; i++)
    if (i == mask_position)
      x[i] = loops.in[next++];
    else if (is_given(arguments.at[i]))
      x[i] = prepare(b, loops.in[next++], arguments.at[i], common, row->precision);

  MlirValue y = compute(b, row, x);
  if (row->precision == DOUBLE)
    y = s_convert(b, y, DTYPE_F64, compute_dtype(dtype));
  bool is_wide = row->precision != STORED && row->promotion != TO_BOOL;
  return end_map(b, &loops, is_wide ? s_narrow(b, y, dtype) : y);
}

static bool is_element(const Parameter *parameter) {
  TorchKind kind = parameter->kind;
  return kind == TORCH_VTENSOR || kind == TORCH_NUMBER || kind == TORCH_FLOAT;
}

// torch-mlir's importer turns True into 1, and still declares that `x + True` gives bools.
static void restore_bools(Builder *b, const Args *a, const Pointwise *row, Tensors arguments,
                          int mask_position) {
  if (a->operands.at || tensor_info(type_of(result(a->op, 0))).dtype != DTYPE_BOOL ||
      output_dtype(row->promotion, common_dtype(b, row, arguments, mask_position)) != DTYPE_I64)
    return;
  for (Tensor *x = arguments.at; x != arguments.at + arguments.count; x++)
    if (x->is_number && x->dtype == DTYPE_I64) {
      require(b, size_div(b, size_of(b, x->value), fixed(2)), EQ, fixed(0),
              "a result of bools needs a number that is 0 or 1");
      *x = t_number(t_item(b, *x, DTYPE_BOOL), DTYPE_BOOL);
    }
}

void drive_pointwise(Builder *b, Args *a, const void *any_row) {
  const Pointwise *row = any_row;
  if (!a->schema)
    fail(b, "PyTorch has no schema for this op");
  if (row->refine)
    row = row->refine(b, a, row);
  Tensors arguments = {0};
  int mask_position = -1;
  for (int i = 0; i < a->schema->arguments.count; i++) {
    const Parameter *parameter = &a->schema->arguments.at[i];
    if (row->mask && strcmp(parameter->name, row->mask) == 0)
      mask_position = arguments.count;
    if (is_element(parameter) && strcmp(parameter->name, "out") != 0)
      PUSH(b, arguments,
           parameter->is_optional && !has_arg(b, a, parameter->name)
               ? (Tensor){0}
               : arg_operand(b, a, parameter->name));
  }
  if (has_arg(b, a, "condition") && arguments.at[mask_position].dtype == DTYPE_U8)
    arguments.at[mask_position] = t_cast(b, arguments.at[mask_position], DTYPE_BOOL);
  restore_bools(b, a, row, arguments, mask_position);
  require_kernel(b, a->schema->name, common_dtype(b, row, arguments, mask_position));
  Tensor y = apply_pointwise(b, row, arguments, mask_position);
  // An `out` argument is a value too, so it only lends its dtype.
  Tensor out = arg_optional(b, a, "out");
  if (is_given(out) && category_of(out.dtype) < category_of(y.dtype))
    fail(b, "`out` cannot hold a %s result", dtype_name(y.dtype));
  give(b, a, is_given(out) ? t_cast(b, y, out.dtype) : y);
}

bool is_pointwise(Rule rule) { return rule.family && rule.family->drive == drive_pointwise; }

//===- For composite ops --------------------------------------------------------------------===//

static const Pointwise *find_row(Builder *b, const char *op) {
  Rule rule = find_rule(op);
  if (!is_pointwise(rule))
    fail(b, "internal error: %s is not a pointwise op", op);
  return rule.row;
}

MlirValue s_apply(Builder *b, const char *op, Values arguments) {
  return compute(b, find_row(b, op), arguments.at);
}

Tensor t_apply_row(Builder *b, const Pointwise *row, Tensors arguments) {
  return apply_pointwise(b, row, arguments, -1);
}

Tensor t_apply(Builder *b, const char *op, Tensors arguments) {
  return t_apply_row(b, find_row(b, op), arguments);
}

static Tensor binary(Builder *b, Promotion promotion,
                     MlirValue (*op)(Builder *, MlirValue, MlirValue), Tensor x, Tensor y) {
  Pointwise row = {.promotion = promotion, .takes = ALL_DTYPES, .binary = op};
  return t_apply_row(b, &row, TENSORS(x, y));
}

Tensor t_add(Builder *b, Tensor x, Tensor y) { return binary(b, PROMOTED, s_add, x, y); }
Tensor t_sub(Builder *b, Tensor x, Tensor y) { return binary(b, PROMOTED, s_sub, x, y); }
Tensor t_mul(Builder *b, Tensor x, Tensor y) { return binary(b, PROMOTED, s_mul, x, y); }
Tensor t_div(Builder *b, Tensor x, Tensor y) { return binary(b, INT_TO_FLOAT, s_div, x, y); }

Tensor t_where(Builder *b, Tensor condition, Tensor x, Tensor y) {
  return apply_pointwise(b, find_row(b, "aten.where.self"), TENSORS(condition, x, y), 0);
}

static Tensor convert_tensor(Builder *b, Tensor x, Dtype dtype,
                             MlirValue (*conversion)(Builder *, MlirValue, Dtype, Dtype)) {
  if (!is_given(x) || x.dtype == dtype)
    return x;
  Loops loops = begin_map(b, x.shape, dtype, TENSORS(x));
  return end_map(b, &loops, conversion(b, loops.in[0], x.dtype, dtype));
}

Tensor t_cast(Builder *b, Tensor x, Dtype dtype) { return convert_tensor(b, x, dtype, s_convert); }

Tensor t_widen(Builder *b, Tensor x) {
  return convert_tensor(b, x, compute_dtype(x.dtype), s_convert_implicitly);
}

Tensor t_narrow(Builder *b, Tensor x, Dtype dtype) {
  return convert_tensor(b, x, dtype, s_convert_implicitly);
}
