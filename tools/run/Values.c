// Reads, writes, prints and compares the elements of dense tensors.
#include "Run.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { PRINTED_ELEMENTS = 16 };

// The tolerances are those of `torch.testing.assert_close`, and the digits tell values apart.
static const struct {
  double rtol, atol;
  int digits;
} precisions[DTYPE_COUNT] = {
    [TALLOW_F16] = {.rtol = 1e-3, .atol = 1e-5, .digits = 5},
    [TALLOW_BF16] = {.rtol = 1.6e-2, .atol = 1e-5, .digits = 4},
    [TALLOW_F32] = {.rtol = 1.3e-6, .atol = 1e-5, .digits = 9},
    [TALLOW_F64] = {.rtol = 1e-7, .atol = 1e-7, .digits = 17},
    [TALLOW_COMPLEX64] = {.rtol = 1.3e-6, .atol = 1e-5, .digits = 9},
    [TALLOW_COMPLEX128] = {.rtol = 1e-7, .atol = 1e-7, .digits = 17},
    [TALLOW_F8E4M3FN] = {.digits = 4},
    [TALLOW_F8E5M2] = {.digits = 4},
    [TALLOW_F8E4M3FNUZ] = {.digits = 4},
    [TALLOW_F8E5M2FNUZ] = {.digits = 4},
    [TALLOW_F8E8M0FNU] = {.digits = 4},
};

bool is_inexact(int64_t dtype) { return precisions[dtype].digits > 0; }

static bool is_complex(int64_t dtype) { return dtypes[dtype].numpy == 'c'; }

static float widen_bf16(uint16_t half) {
  uint32_t bits = (uint32_t)half << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint16_t round_to_bf16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  uint32_t rounded = isnan(value) ? bits | 1U << 22 : bits + 0x7fff + (bits >> 16 & 1);
  return (uint16_t)(rounded >> 16);
}

static bool is_float8(int64_t dtype) { return dtypes[dtype].bytes == 1 && is_inexact(dtype); }

static double float8_value(int64_t dtype, int code) {
  if (dtype == TALLOW_F8E8M0FNU)
    return code == 0xFF ? NAN : ldexp(1, code - 127);
  bool has_one_zero = dtype == TALLOW_F8E4M3FNUZ || dtype == TALLOW_F8E5M2FNUZ;
  int fraction_bits = dtype == TALLOW_F8E4M3FN || dtype == TALLOW_F8E4M3FNUZ ? 3 : 2;
  int bias = (1 << (6 - fraction_bits)) - !has_one_zero;
  int size = code & 0x7F;
  double sign = size == code ? 1 : -1;
  if (dtype == TALLOW_F8E5M2 && size >= 0x7C)
    return size == 0x7C ? sign * INFINITY : NAN;
  if (has_one_zero ? code == 0x80 : size == 0x7F)
    return NAN;
  int exponent = size >> fraction_bits ? size >> fraction_bits : 1;
  return sign * ldexp(size - ((exponent - 1) << fraction_bits), exponent - bias - fraction_bits);
}

// The nearest code, or the even one of two. False for a value beyond the dtype's range.
static bool set_float8(int64_t dtype, uint8_t *element, double value) {
  double least = INFINITY;
  bool is_in_range = false;
  for (int code = 0; code <= UINT8_MAX; code++) {
    double own = float8_value(dtype, code);
    if ((own == value && !signbit(own) == !signbit(value)) || (isnan(own) && isnan(value))) {
      *element = (uint8_t)code;
      return true;
    }
    is_in_range |= isfinite(own) && (value < 0 ? own <= value : own >= value);
    if (fabs(own - value) < least || (fabs(own - value) == least && code % 2 == 0)) {
      least = fabs(own - value);
      *element = (uint8_t)code;
    }
  }
  return is_in_range;
}

Number element_at(const TallowTensor *tensor, int64_t position) {
  const void *data = tensor->data;
  switch ((TallowDType)tensor->dtype) {
  case TALLOW_BOOL:
    return ((const uint8_t *)data)[position] != 0;
  case TALLOW_U8:
    return ((const uint8_t *)data)[position];
  case TALLOW_U16:
    return ((const uint16_t *)data)[position];
  case TALLOW_U32:
    return ((const uint32_t *)data)[position];
  case TALLOW_U64:
    return ((const uint64_t *)data)[position];
  case TALLOW_F8E4M3FN:
  case TALLOW_F8E5M2:
  case TALLOW_F8E4M3FNUZ:
  case TALLOW_F8E5M2FNUZ:
  case TALLOW_F8E8M0FNU:
    return float8_value(tensor->dtype, ((const uint8_t *)data)[position]);
  case TALLOW_I8:
    return ((const int8_t *)data)[position];
  case TALLOW_I16:
    return ((const int16_t *)data)[position];
  case TALLOW_I32:
    return ((const int32_t *)data)[position];
  case TALLOW_I64:
    return ((const int64_t *)data)[position];
  case TALLOW_F16:
    return (float)((const _Float16 *)data)[position];
  case TALLOW_BF16:
    return widen_bf16(((const uint16_t *)data)[position]);
  case TALLOW_F32:
    return ((const float *)data)[position];
  case TALLOW_F64:
    return ((const double *)data)[position];
  case TALLOW_COMPLEX64:
    return ((const float complex *)data)[position];
  case TALLOW_COMPLEX128:
    return ((const double complex *)data)[position];
  }
  return NAN;
}

static bool set_integer(const TallowTensor *tensor, int64_t position, long double value) {
  if (!(value >= (long double)INT64_MIN && value <= (long double)UINT64_MAX))
    return false;
  uint64_t integer = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
  size_t bytes = (size_t)dtypes[tensor->dtype].bytes;
  memcpy((char *)tensor->data + (size_t)position * bytes, &integer, bytes);
  return element_at(tensor, position) == value;
}

bool set_element(const TallowTensor *tensor, int64_t position, long double value) {
  void *data = tensor->data;
  switch (tensor->dtype) {
  case TALLOW_F16:
    ((_Float16 *)data)[position] = (_Float16)(float)value;
    return true;
  case TALLOW_BF16:
    ((uint16_t *)data)[position] = round_to_bf16((float)value);
    return true;
  case TALLOW_F32:
    ((float *)data)[position] = (float)value;
    return true;
  case TALLOW_F64:
    ((double *)data)[position] = (double)value;
    return true;
  case TALLOW_COMPLEX64:
    ((float complex *)data)[position] = (float)value;
    return true;
  case TALLOW_COMPLEX128:
    ((double complex *)data)[position] = (double)value;
    return true;
  default:
    if (is_float8(tensor->dtype))
      return set_float8(tensor->dtype, (uint8_t *)data + position, (double)value);
    return set_integer(tensor, position, value);
  }
}

//===- Text -----------------------------------------------------------------------------------===//

TypeText index_text(const TallowTensor *tensor, int64_t position) {
  TallowView view = dense_view(tensor);
  TypeText index;
  char *end = stpcpy(index.text, "[");
  for (int dim = 0; dim < tensor->rank; dim++)
    end += sprintf(end, "%s%lld", dim ? ", " : "",
                   (long long)(position / view.strides[dim] % tensor->sizes[dim]));
  memcpy(end, "]", 2);
  return index;
}

TypeText element_text(const TallowTensor *tensor, int64_t position) {
  Number value = element_at(tensor, position);
  long double real = isnan(creall(value)) ? NAN : creall(value); // a NaN's sign means nothing
  int digits = is_inexact(tensor->dtype) ? precisions[tensor->dtype].digits : 20;
  TypeText element;
  int length = sprintf(element.text, "%.*Lg", digits, real);
  if (is_complex(tensor->dtype))
    (void)sprintf(element.text + length, "%+.*Lgj", digits, cimagl(value));
  return element;
}

void print_elements(const TallowTensor *tensor) {
  int64_t count = count_elements(tensor);
  printf("%s =", type_text(tensor).text);
  for (int64_t i = 0; i < count && i < PRINTED_ELEMENTS; i++)
    printf(" %s", element_text(tensor, i).text);
  puts(count > PRINTED_ELEMENTS ? " ..." : "");
}

//===- Comparison -----------------------------------------------------------------------------===//

// It is 0 for equal infinities and for two NaNs, and infinite where just one side is such a thing.
static long double distance(long double x, long double y) {
  if (x == y || (isnan(x) && isnan(y)))
    return 0;
  return isfinite(x) && isfinite(y) ? fabsl(x - y) : INFINITY;
}

// Half precision may be held against a reference that was computed more precisely.
static bool are_comparable(int64_t actual, int64_t expected) {
  bool is_half = actual == TALLOW_F16 || actual == TALLOW_BF16;
  return actual == expected || (is_half && (expected == TALLOW_F32 || expected == TALLOW_F64));
}

bool compare_tensors(int64_t output, const TallowTensor *actual, const TallowTensor *expected,
                     const Options *options) {
  if (!are_comparable(actual->dtype, expected->dtype) || !same_shape(actual, expected)) {
    printf("output %lld differs: it is %s, but %s was expected\n", (long long)output,
           type_text(actual).text, type_text(expected).text);
    return false;
  }
  double atol = options->atol < 0 ? precisions[actual->dtype].atol : options->atol;
  double rtol = options->rtol < 0 ? precisions[actual->dtype].rtol : options->rtol;
  int64_t count = count_elements(actual);
  int64_t wrong = 0;
  int64_t first = 0;
  long double largest = 0;
  for (int64_t i = 0; i < count; i++) {
    Number x = element_at(actual, i);
    Number y = element_at(expected, i);
    long double error = hypotl(distance(creall(x), creall(y)), distance(cimagl(x), cimagl(y)));
    largest = fmaxl(largest, error);
    if (error == 0 || (isfinite(error) && error <= atol + rtol * cabsl(y)))
      continue;
    first = wrong++ ? first : i;
  }
  if (wrong)
    printf("output %lld differs in %lld of %lld elements: at %s it is %s, not %s; ",
           (long long)output, (long long)wrong, (long long)count, index_text(actual, first).text,
           element_text(actual, first).text, element_text(expected, first).text);
  else
    printf("output %lld matches; ", (long long)output);
  printf("the largest error is %.3Lg (atol %g, rtol %g)\n", largest, atol, rtol);
  return !wrong;
}
