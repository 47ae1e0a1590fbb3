// Converts elements between dtypes, and builds literals and elementary functions.
#include "Conversion/Builders/Element.h"
#include "Conversion/Builders/Float8.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Half.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

MlirType dtype_type(Builder *b, Dtype dtype) { return builtin_element_type(b->context, dtype); }

Dtype compute_dtype(Dtype dtype) {
  switch (dtype) {
  case DTYPE_F16:
  case DTYPE_BF16:
    return DTYPE_F32;
  case DTYPE_U8:
    return DTYPE_I16;
  case DTYPE_U16:
    return DTYPE_I32;
  case DTYPE_U32:
    return DTYPE_I64;
  case DTYPE_BOOL:
    return DTYPE_I8;
  default:
    return is_float8(dtype) ? DTYPE_F32 : dtype;
  }
}

void require_dtype(Builder *b, Dtype dtype, unsigned categories) {
  if (!dtype_info(dtype))
    fail(b, "a dtype is unknown");
  if (dtype_info(dtype)->is_storage_only)
    fail(b, "the dtype %s is not supported", dtype_name(dtype));
  if (!dtype_in(dtype, categories))
    fail(b, "it does not take %s tensors", dtype_name(dtype));
}

//===- Literals -----------------------------------------------------------------------------===//

bool constant_float(MlirValue value, double *number) {
  int64_t integer = 0;
  if (constant_int(value, &integer)) {
    *number = (double)integer;
    return true;
  }
  MlirOperation op = definer(value);
  if (!op_is(op, "arith.constant") || !mlirAttributeIsAFloat(get_attr(op, "value")))
    return false;
  *number = mlirFloatAttrGetValueDouble(get_attr(op, "value"));
  return true;
}

MlirValue s_number(Builder *b, MlirType type, double number) {
  if (is_float(type))
    return s_float(b, type, number);
  if (!is_complex(type))
    return s_int(b, type, (int64_t)number);
  MlirValue real = s_float(b, mlirComplexTypeGetElementType(type), number);
  return s_complex(b, real, s_like(b, real, 0));
}

MlirValue s_like(Builder *b, MlirValue model, double number) {
  return s_number(b, type_of(model), number);
}

MlirValue s_lowest(Builder *b, Dtype dtype) {
  const DtypeInfo *info = dtype_info(dtype);
  if (info->category == CATEGORY_FLOAT)
    return s_float(b, dtype_type(b, dtype), -INFINITY);
  uint64_t sign = UINT64_C(1) << (info->bits - 1);
  return s_int(b, dtype_type(b, dtype), info->is_unsigned ? 0 : (int64_t)sign);
}

MlirValue s_highest(Builder *b, Dtype dtype) {
  MlirValue lowest = s_lowest(b, dtype);
  return dtype_in(dtype, FLOATS) ? s_like(b, lowest, INFINITY) : s_not(b, lowest);
}

MlirValue s_plus(Builder *b, MlirValue x, double y) { return s_add(b, x, s_like(b, x, y)); }
MlirValue s_times(Builder *b, MlirValue x, double y) { return s_mul(b, x, s_like(b, x, y)); }
MlirValue s_from(Builder *b, double x, MlirValue y) { return s_sub(b, s_like(b, y, x), y); }
MlirValue s_over(Builder *b, double x, MlirValue y) { return s_div(b, s_like(b, y, x), y); }

MlirValue s_is(Builder *b, MlirValue x, Relation relation, double y) {
  MlirValue literal = s_like(b, x, y);
  if (!is_complex(type_of(x)))
    return s_compare(b, relation, x, literal);
  MlirValue equal = s_equal(b, x, literal);
  return relation == EQ ? equal : s_not(b, equal);
}

MlirValue s_unless(Builder *b, MlirValue condition, double exception, MlirValue x) {
  return s_select(b, condition, s_like(b, x, exception), x);
}

MlirValue s_polynomial(Builder *b, MlirValue x, const double *coefficients, int count) {
  MlirValue y = s_like(b, x, coefficients[count - 1]);
  for (int i = count - 2; i >= 0; i--)
    y = s_plus(b, s_mul(b, y, x), coefficients[i]);
  return y;
}

//===- Functions ----------------------------------------------------------------------------===//

MlirValue s_math(Builder *b, const char *function, MlirValue x) {
  return s_unary(b, format(b, "%s.%s", is_complex(type_of(x)) ? "complex" : "math", function), x);
}

MlirValue s_neg(Builder *b, MlirValue x) {
  if (is_complex(type_of(x)))
    return s_unary(b, "complex.neg", x);
  return is_float(type_of(x)) ? s_unary(b, "arith.negf", x) : s_from(b, 0, x);
}

static MlirValue real_function(Builder *b, const char *name, MlirValue z) {
  return build_value(b, name, mlirComplexTypeGetElementType(type_of(z)), VALUES(z));
}

MlirValue s_abs(Builder *b, MlirValue x) {
  if (is_complex(type_of(x)))
    return real_function(b, "complex.abs", x);
  return s_math(b, is_float(type_of(x)) ? "absf" : "absi", x);
}

MlirValue s_equal(Builder *b, MlirValue x, MlirValue y) {
  if (is_complex(type_of(x)))
    return build_value(b, "complex.eq", int_type(b, 1), VALUES(x, y));
  return s_compare(b, EQ, x, y);
}

MlirValue s_real(Builder *b, MlirValue x) {
  return is_complex(type_of(x)) ? real_function(b, "complex.re", x) : x;
}

MlirValue s_imag(Builder *b, MlirValue x) {
  return is_complex(type_of(x)) ? real_function(b, "complex.im", x) : s_like(b, x, 0);
}

MlirValue s_conj(Builder *b, MlirValue x) {
  return is_complex(type_of(x)) ? s_unary(b, "complex.conj", x) : x;
}

MlirValue s_complex(Builder *b, MlirValue real, MlirValue imag) {
  return build_value(b, "complex.create", mlirComplexTypeGet(type_of(real)), VALUES(real, imag));
}

MlirValue s_is_infinite(Builder *b, MlirValue x) { return s_is(b, s_abs(b, x), EQ, INFINITY); }
MlirValue s_is_finite(Builder *b, MlirValue x) { return s_is(b, s_abs(b, x), LT, INFINITY); }

MlirValue s_reduce(Builder *b, ReductionType type, MlirValue accumulator, MlirValue x) {
  static MlirValue (*const combine[])(Builder *, MlirValue, MlirValue) = {
      [SUM] = s_add, [PRODUCT] = s_mul, [MEAN] = s_add, [MAXIMUM] = s_max, [MINIMUM] = s_min};
  if (type == REPLACE)
    return x;
  if (bit_width(type_of(x)) == 1)
    return (type == PRODUCT || type == MINIMUM ? s_and : s_or)(b, accumulator, x);
  return combine[type](b, accumulator, x);
}

MlirValue s_identity(Builder *b, ReductionType type, Dtype dtype) {
  if (type == MAXIMUM || type == MINIMUM)
    return type == MAXIMUM ? s_lowest(b, dtype) : s_highest(b, dtype);
  return s_number(b, dtype_type(b, dtype), type == PRODUCT);
}

// The hardware traps on a divisor of 0, and on the lowest integer over -1.
MlirValue s_trunc_quotient(Builder *b, MlirValue x, MlirValue y) {
  MlirValue negates = s_is(b, y, EQ, -1);
  MlirValue traps = s_or(b, negates, s_is(b, y, EQ, 0));
  MlirValue quotient = s_div(b, x, s_select(b, traps, s_like(b, y, 1), y));
  return s_select(b, negates, s_neg(b, x), quotient);
}

MlirValue s_floor_quotient(Builder *b, MlirValue x, MlirValue y) {
  MlirValue quotient = s_trunc_quotient(b, x, y);
  MlirValue inexact = s_compare(b, NE, s_mul(b, quotient, y), x);
  MlirValue rounded_up = s_and(b, inexact, s_is(b, s_xor(b, x, y), LT, 0));
  return s_select(b, rounded_up, s_plus(b, quotient, -1), quotient);
}

//===- Conversions --------------------------------------------------------------------------===//

static MlirValue resize_integer(Builder *b, MlirValue x, bool is_unsigned, MlirType type) {
  int from = bit_width(type_of(x));
  int64_t number = 0;
  if (constant_int(x, &number))
    return s_int(b, type, is_unsigned ? number & (int64_t)(UINT64_MAX >> (64 - from)) : number);
  if (from == bit_width(type))
    return x;
  const char *widening = is_unsigned ? "arith.extui" : "arith.extsi";
  return s_cast(b, from > bit_width(type) ? "arith.trunci" : widening, x, type);
}

static MlirValue resize_float(Builder *b, MlirValue x, MlirType type, bool implicit) {
  double number = 0;
  if (same_type(type_of(x), type))
    return x;
  if (constant_float(x, &number))
    return s_float(b, type, number);
  bool may_skip = implicit && (is_half(type) || is_half(type_of(x)));
  const char *name = bit_width(type) > bit_width(type_of(x)) ? "arith.extf" : "arith.truncf";
  return build_value_with(b, name, type, VALUES(x),
                          may_skip ? ATTRS(optional_cast_flag(b)) : (Attrs){0});
}

static MlirValue integer_to_float(Builder *b, MlirValue x, bool is_unsigned, MlirType type) {
  double number = 0;
  if (!is_unsigned && constant_float(x, &number))
    return s_float(b, type, number);
  return s_cast(b, is_unsigned ? "arith.uitofp" : "arith.sitofp", x, type);
}

// A value that does not fit would be poison, and could slip through a later bounds check. It
// becomes the lowest integer instead, as it does in PyTorch on x86.
static MlirValue float_to_integer(Builder *b, MlirValue x, Dtype to) {
  Dtype wide = to == DTYPE_I64 || to == DTYPE_U8 ? DTYPE_I64 : DTYPE_I32;
  double limit = ldexp(1, dtype_info(wide)->bits - 1);
  double number = 0;
  if (constant_float(x, &number) && fabs(number) < limit)
    return s_number(b, dtype_type(b, to), number);
  MlirValue fits = s_is(b, s_abs(b, x), LT, limit);
  MlirValue integer = s_cast(b, "arith.fptosi", x, dtype_type(b, wide));
  return resize_integer(b, s_select(b, fits, integer, s_lowest(b, wide)), false, dtype_type(b, to));
}

// The upper half of the range goes through the signed integer of that width too.
static MlirValue float_to_unsigned(Builder *b, MlirValue x, Dtype to) {
  Dtype word = to == DTYPE_U64 ? DTYPE_I64 : DTYPE_I32;
  double half = ldexp(1, dtype_info(to)->bits - 1);
  MlirValue is_upper = s_is(b, x, GE, half);
  MlirValue integer = float_to_integer(b, s_select(b, is_upper, s_plus(b, x, -half), x), word);
  return s_select(b, is_upper, s_xor(b, integer, s_lowest(b, word)), integer);
}

// An inexact result gets an odd last digit, so rounding it again is like rounding only once.
static MlirValue to_float32_by_odd(Builder *b, MlirValue x) {
  MlirValue nearest = s_cast(b, "arith.truncf", x, f32_type(b));
  MlirValue back = s_abs(b, s_cast(b, "arith.extf", nearest, type_of(x)));
  MlirValue bits = s_cast(b, "arith.bitcast", nearest, int_type(b, 32));
  MlirValue one = s_int(b, type_of(bits), 1);
  bits = s_select(b, s_compare(b, LT, back, s_abs(b, x)), s_or(b, bits, one), bits);
  bits = s_select(b, s_compare(b, GT, back, s_abs(b, x)), s_or(b, s_sub(b, bits, one), one), bits);
  return s_cast(b, "arith.bitcast", bits, f32_type(b));
}

static MlirValue convert(Builder *b, MlirValue x, Dtype from, Dtype to, bool implicit) {
  if (from == to)
    return x;
  if (is_float8(from)) {
    // A 16-bit float holds the value, so there is no rounding to keep.
    bool is_exact = from != DTYPE_F8E8M0FNU || to != DTYPE_F16;
    return convert(b, float8_from_bits(b, x, from), DTYPE_F32, to, implicit || is_exact);
  }
  bool is_narrow = is_float8(to) || is_half(dtype_type(b, to));
  if (from == DTYPE_F64 && is_narrow && follows_pytorch(b, 2, 16))
    return convert(b, to_float32_by_odd(b, x), DTYPE_F32, to, implicit);
  if (is_float8(to))
    return float8_to_bits(b, convert(b, x, from, DTYPE_F32, implicit), to);
  bool from_half = is_half(dtype_type(b, from));
  bool to_half = is_half(dtype_type(b, to));
  if ((from_half || to_half) && from != DTYPE_F32 && to != DTYPE_F32)
    return convert(b, convert(b, x, from, DTYPE_F32, implicit), DTYPE_F32, to, implicit);
  double number = 0;
  if (to == DTYPE_BOOL)
    return constant_float(x, &number) ? s_bool(b, number != 0) : s_is(b, x, NE, 0);
  if (dtype_in(to, COMPLEXES)) {
    MlirValue real = convert(b, s_real(b, x), real_dtype(from), real_dtype(to), implicit);
    return s_complex(b, real, convert(b, s_imag(b, x), real_dtype(from), real_dtype(to), implicit));
  }
  if (dtype_in(from, COMPLEXES))
    return convert(b, s_real(b, x), real_dtype(from), to, implicit);
  if (dtype_in(from, FLOATS) && (to == DTYPE_U32 || to == DTYPE_U64))
    return float_to_unsigned(b, x, to);
  if (dtype_in(from, FLOATS))
    return dtype_in(to, FLOATS) ? resize_float(b, x, dtype_type(b, to), implicit)
                                : float_to_integer(b, x, to);
  bool is_unsigned = dtype_info(from)->is_unsigned;
  return dtype_in(to, FLOATS) ? integer_to_float(b, x, is_unsigned, dtype_type(b, to))
                              : resize_integer(b, x, is_unsigned, dtype_type(b, to));
}

MlirValue s_convert(Builder *b, MlirValue x, Dtype from, Dtype to) {
  return convert(b, x, from, to, false);
}

MlirValue s_convert_implicitly(Builder *b, MlirValue x, Dtype from, Dtype to) {
  return convert(b, x, from, to, dtype_in(to, INEXACT));
}

MlirValue s_widen(Builder *b, MlirValue x, Dtype from) {
  return s_convert_implicitly(b, x, from, compute_dtype(from));
}

MlirValue s_narrow(Builder *b, MlirValue x, Dtype to) {
  return s_convert_implicitly(b, x, compute_dtype(to), to);
}

MlirValue s_bits(Builder *b, MlirValue x) {
  return s_cast(b, "arith.bitcast", x, int_type(b, bit_width(type_of(x))));
}

static MlirValue index_cast(Builder *b, MlirValue x, MlirType type) {
  int64_t number = 0;
  if (same_type(type_of(x), type))
    return x;
  return constant_int(x, &number) ? s_int(b, type, number) : s_cast(b, "arith.index_cast", x, type);
}

MlirValue s_to_index(Builder *b, MlirValue integer) {
  return index_cast(b, integer, index_type(b));
}

MlirValue s_from_index(Builder *b, MlirValue index, Dtype dtype) {
  return s_convert(b, index_cast(b, index, int_type(b, 64)), DTYPE_I64, dtype);
}
