// Decides whether two runs of a kernel differ only as sums in another order do.
#include "Tuning/Tuner.h"

#include <math.h>
#include <string.h>

// The tolerance is a share of the largest element: a few roundings for a half, and for the others
// the error of a long sum.
static const struct {
  int exponent_bits, fraction_bits;
  double tolerance;
} floats[] = {
    [TALLOW_F16] = {5, 10, 0x1p-8},        [TALLOW_BF16] = {8, 7, 0x1p-5},
    [TALLOW_F32] = {8, 23, 0x1p-14},       [TALLOW_F64] = {11, 52, 0x1p-40},
    [TALLOW_COMPLEX64] = {8, 23, 0x1p-14}, [TALLOW_COMPLEX128] = {11, 52, 0x1p-40},
};

static double decode(const char *at, int exponent_bits, int fraction_bits) {
  uint64_t bits = 0;
  memcpy(&bits, at, (size_t)(1 + exponent_bits + fraction_bits) / 8);
  uint64_t one = UINT64_C(1) << fraction_bits;
  int most = (1 << exponent_bits) - 1;
  int exponent = (int)(bits >> fraction_bits) & most;
  uint64_t fraction = bits & (one - 1);
  double size = exponent == most ? (fraction ? NAN : INFINITY)
                                 : ldexp((double)(exponent ? one + fraction : 2 * fraction),
                                         exponent - most / 2 - fraction_bits);
  return bits >> (exponent_bits + fraction_bits) ? -size : size;
}

bool is_close(const TallowTensor *actual, const TallowTensor *expected) {
  int64_t bytes = bytes_of(expected);
  if (bytes_of(actual) != bytes)
    return false;
  if (!bytes || memcmp(actual->data, expected->data, (size_t)bytes) == 0)
    return true;
  if (expected->dtype >= COUNT(floats) || !floats[expected->dtype].exponent_bits)
    return false;
  __typeof__(*floats) type = floats[expected->dtype];
  double largest = 0;
  double worst = 0;
  for (int64_t at = 0; at < bytes; at += (1 + type.exponent_bits + type.fraction_bits) / 8) {
    double x = decode((const char *)actual->data + at, type.exponent_bits, type.fraction_bits);
    double y = decode((const char *)expected->data + at, type.exponent_bits, type.fraction_bits);
    if (isfinite(x) && isfinite(y)) {
      largest = fmax(largest, fabs(y));
      worst = fmax(worst, fabs(x - y));
    } else if (x != y && !(isnan(x) && isnan(y))) {
      return false;
    }
  }
  return worst <= type.tolerance * largest;
}
