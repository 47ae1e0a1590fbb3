// The 8-bit floats, in integer and f32 arithmetic. A weight is decoded in a matmul's inner loop, so
// the two formats that weights come in borrow the target's conversion from f16.
#include "Conversion/Builders/Float8.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Half.h"
#include "Support/Words.h"

#include <math.h>
#include <mlir-c/BuiltinTypes.h>

enum { F32_FRACTION_BITS = 23, F32_BIAS = 127, F32_INFINITY = 0x7F800000, SIGN = 0x80 };

typedef struct {
  int fraction_bits, bias;
  int overflow, nan; // codes. Where NaN takes the code of -0, there is one zero
  double max;
} Format;

static const Format formats[] = {
    [DTYPE_F8E4M3FN] = {.fraction_bits = 3, .bias = 7, .overflow = 0x7E, .nan = 0x7F, .max = 448},
    [DTYPE_F8E5M2] = {.fraction_bits = 2, .bias = 15, .overflow = 0x7C, .nan = 0x7F, .max = 57344},
    [DTYPE_F8E4M3FNUZ] = {.fraction_bits = 3, .bias = 8, .overflow = SIGN, .nan = SIGN, .max = 240},
    [DTYPE_F8E5M2FNUZ] =
        {.fraction_bits = 2, .bias = 16, .overflow = SIGN, .nan = SIGN, .max = 57344},
    [DTYPE_F8E8M0FNU] = {.bias = 127, .overflow = 0xFF, .nan = 0xFF, .max = 0x1p127},
};

double float8_max(Dtype dtype) { return formats[dtype].max; }

static MlirValue plus(Builder *b, MlirValue x, int64_t y) {
  return s_with_int(b, "arith.addi", x, y);
}

static MlirValue as_f32(Builder *b, MlirValue word) {
  return s_cast(b, "arith.bitcast", word, f32_type(b));
}

static MlirValue as_word(Builder *b, MlirValue x) {
  return s_cast(b, "arith.bitcast", x, int_type(b, 32));
}

//===- Decoding -----------------------------------------------------------------------------===//

static MlirValue decode_e5m2(Builder *b, MlirValue bits) {
  MlirValue half = shifted_left(b, s_cast(b, "arith.extui", bits, int_type(b, 16)), 8);
  return half_from_bits(b, half, mlirF16TypeGet(b->context));
}

// The code is an f16 that is 256 times too small, once the exponent has gained a top bit. That bit
// starts as a copy of the sign. It must be 1 only for NaN, the one code whose increment carries.
static MlirValue decode_e4m3fn(Builder *b, MlirValue bits) {
  MlirValue half = shifted_left(b, s_cast(b, "arith.extsi", bits, int_type(b, 16)), 7);
  half = s_xor(b, half, masked(b, plus(b, half, 1 << 7), 1 << 14));
  MlirValue small = half_from_bits(b, half, mlirF16TypeGet(b->context));
  return s_mul(b, small, s_float(b, f32_type(b), 256));
}

static MlirValue decode_fnuz(Builder *b, MlirValue word, const Format *f) {
  MlirValue code = masked(b, word, SIGN - 1);
  MlirValue normal = plus(b, shifted_left(b, code, F32_FRACTION_BITS - f->fraction_bits),
                          (F32_BIAS - f->bias) << F32_FRACTION_BITS);
  MlirValue steps = s_cast(b, "arith.sitofp", code, f32_type(b));
  MlirValue step = s_float(b, f32_type(b), ldexp(1, 1 - f->bias - f->fraction_bits));
  MlirValue subnormal = as_word(b, s_mul(b, steps, step));
  MlirValue size = s_select(b, compared(b, code, LT, 1 << f->fraction_bits), subnormal, normal);
  return s_or(b, size, shifted_left(b, masked(b, word, SIGN), 24));
}

// The code is an f32's exponent. Code 0 stands for 2**-127, which is subnormal there.
static MlirValue decode_e8m0(Builder *b, MlirValue word) {
  MlirValue power = shifted_left(b, word, F32_FRACTION_BITS);
  return s_max(b, power, s_int(b, type_of(word), 1 << (F32_FRACTION_BITS - 1)));
}

MlirValue float8_from_bits(Builder *b, MlirValue bits, Dtype dtype) {
  if (dtype == DTYPE_F8E5M2 || dtype == DTYPE_F8E4M3FN)
    return (dtype == DTYPE_F8E5M2 ? decode_e5m2 : decode_e4m3fn)(b, bits);
  const Format *f = &formats[dtype];
  MlirValue word = s_cast(b, "arith.extui", bits, int_type(b, 32));
  MlirValue x = as_f32(b, f->fraction_bits ? decode_fnuz(b, word, f) : decode_e8m0(b, word));
  MlirValue is_nan = compared(b, word, EQ, f->nan);
  return s_select(b, is_nan, s_float(b, f32_type(b), NAN), x);
}

//===- Encoding -----------------------------------------------------------------------------===//

// `size` has the bits of an absolute value. Ties go to the even code, and it may overflow.
static MlirValue nearest_code(Builder *b, MlirValue size, const Format *f) {
  int dropped = F32_FRACTION_BITS - f->fraction_bits;
  int rebias = (F32_BIAS - f->bias) << F32_FRACTION_BITS;
  MlirValue is_odd = masked(b, shifted_right(b, size, dropped), 1);
  MlirValue sum = s_add(b, plus(b, size, (1 << (dropped - 1)) - 1 - rebias), is_odd);
  MlirValue normal = shifted_right(b, sum, dropped);
  // Beside this power of two, an f32's last digit is a subnormal's step. So the addition rounds.
  int exponent = dropped + 1 - f->bias;
  MlirValue anchor = s_float(b, f32_type(b), ldexp(1, exponent));
  MlirValue rounded = as_word(b, s_add(b, as_f32(b, size), anchor));
  MlirValue subnormal = plus(b, rounded, -((F32_BIAS + exponent) << F32_FRACTION_BITS));
  return s_select(b, compared(b, size, LT, rebias + (1 << F32_FRACTION_BITS)), subnormal, normal);
}

// A tie goes up. Before PyTorch 2.16, so does all that lies between codes 0 and 1.
static MlirValue nearest_exponent(Builder *b, MlirValue size) {
  enum { HALF = 1 << (F32_FRACTION_BITS - 1) };
  MlirValue code = shifted_right(b, plus(b, size, HALF), F32_FRACTION_BITS);
  MlirValue is_least =
      compared(b, size, LE, follows_pytorch(b, 2, 16) ? HALF + HALF / 2 - 1 : HALF);
  return s_select(b, is_least, s_int(b, type_of(size), 0), code);
}

MlirValue float8_to_bits(Builder *b, MlirValue x, Dtype dtype) {
  const Format *f = &formats[dtype];
  MlirType i32 = int_type(b, 32);
  MlirValue word = as_word(b, x);
  MlirValue size = masked(b, word, INT32_MAX);
  MlirValue code = f->fraction_bits ? nearest_code(b, size, f) : nearest_exponent(b, size);
  code = s_min(b, code, s_int(b, i32, f->overflow));
  if (f->nan != f->overflow) {
    MlirValue is_nan = compared(b, size, GT, F32_INFINITY);
    code = s_select(b, is_nan, s_int(b, i32, f->nan), code);
  }
  if (f->fraction_bits) {
    MlirValue with_sign = s_or(b, code, masked(b, shifted_right(b, word, 24), SIGN));
    code = f->nan == SIGN ? s_select(b, compared(b, code, EQ, 0), code, with_sign) : with_sign;
  }
  return s_cast(b, "arith.trunci", code, int_type(b, 8));
}
