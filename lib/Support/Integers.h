// Arithmetic on sizes that are known at compile time.
#ifndef TALLOW_SUPPORT_INTEGERS_H
#define TALLOW_SUPPORT_INTEGERS_H

#include "Support/Builder.h"

static inline int64_t ceil_div(int64_t x, int64_t y) { return x / y + (x % y > 0); }
static inline int64_t round_up(int64_t x, int64_t y) { return ceil_div(x, y) * y; }
static inline int64_t smaller(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t common_divisor(int64_t x, int64_t y) {
  return y ? common_divisor(y, x % y) : x;
}
static inline bool is_power_of_two(int64_t x) { return x > 0 && !(x & (x - 1)); }
// For choosing by size: a DYNAMIC one counts as `instead`.
static inline int64_t known_or(int64_t size, int64_t instead) {
  return size == DYNAMIC ? instead : size;
}

static inline int64_t clamp(int64_t x, int64_t least, int64_t most) {
  return x < least ? least : smaller(x, most);
}

// The least power of two that is at least `x`, kept between two others.
static inline int power_of_two(int64_t x, int least, int most) {
  while (least < x && least < most)
    least *= 2;
  return least;
}

#endif
