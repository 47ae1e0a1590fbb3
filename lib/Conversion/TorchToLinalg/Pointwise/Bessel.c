// Bessel and Airy functions, in float64: power series near zero, and Hankel's expansions far out.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"
#include "Support/Control.h"

#include <math.h>

// Where the two kinds of series are equally accurate, and how many terms each needs there.
enum { OSCILLATING_SWITCH = 12, GROWING_SWITCH = 19, POWER_TERMS = 40, HANKEL_TERMS = 24 };

typedef enum { PLAIN, HARMONIC } Weighting;

// The sum of z ** k / (k! * (order + 1) * ... * (order + k)). The functions of the second kind
// weight each term by the mean of the harmonic numbers of k and of k + order.
static MlirValue power_series(Builder *b, MlirValue z, double order, Weighting weighting) {
  double coefficients[POWER_TERMS];
  double term = 1;
  double harmonic = order / 2;
  for (int k = 1; k <= POWER_TERMS; k++) {
    coefficients[k - 1] = weighting == HARMONIC ? term * harmonic : term;
    term /= k * (k + order);
    harmonic += 0.5 / k + 0.5 / (k + order);
  }
  return s_polynomial(b, z, coefficients, POWER_TERMS);
}

typedef struct {
  MlirValue even, odd;
} Halves;

// The even and the odd terms of Hankel's series in 1 / x. Each half alternates if `sign` is -1.
static Halves hankel_series(Builder *b, MlirValue x, double order, double sign) {
  double coefficients[2][HANKEL_TERMS / 2];
  double term = 1;
  for (int k = 0; k < HANKEL_TERMS; k++) {
    coefficients[k % 2][k / 2] = term;
    term *= (4 * order * order - (2 * k + 1) * (2 * k + 1)) / (8 * (k + 1));
  }
  MlirValue z = s_over(b, sign, s_mul(b, x, x));
  MlirValue even = s_polynomial(b, z, coefficients[0], HANKEL_TERMS / 2);
  return (Halves){even, s_div(b, s_polynomial(b, z, coefficients[1], HANKEL_TERMS / 2), x)};
}

// The wave that the oscillating functions approach, with the amplitude 1 / sqrt(x).
static MlirValue far_wave(Builder *b, MlirValue x, double order, double lag) {
  Halves series = hankel_series(b, x, order, -1);
  MlirValue phase = s_plus(b, x, -lag);
  MlirValue wave = s_mul(b, series.even, s_math(b, "cos", phase));
  wave = s_sub(b, wave, s_mul(b, series.odd, s_math(b, "sin", phase)));
  return s_div(b, wave, s_math(b, "sqrt", x));
}

// (x / 2) ** order times the power series in sign * (x / 2) ** 2, for the orders 0 and 1.
static MlirValue near_series(Builder *b, MlirValue x, int order, double sign, Weighting weighting) {
  MlirValue sum = power_series(b, s_times(b, s_mul(b, x, x), sign / 4), order, weighting);
  return order ? s_mul(b, sum, s_times(b, x, 0.5)) : sum;
}

static MlirValue with_parity(Builder *b, MlirValue y, MlirValue x, int order) {
  MlirValue is_negative = s_is(b, x, LT, 0);
  return order ? s_select(b, is_negative, s_neg(b, y), y) : y;
}

//===- J and Y -------------------------------------------------------------------------------===//

static MlirValue first_kind(Builder *b, MlirValue x, int order) {
  MlirValue near = near_series(b, x, order, -1, PLAIN);
  MlirValue size = s_abs(b, x);
  MlirValue far = s_times(b, far_wave(b, size, order, (2 * order + 1) * M_PI_4), sqrt(M_2_PI));
  far = with_parity(b, far, x, order);
  return s_select(b, s_is(b, size, LE, OSCILLATING_SWITCH), near, far);
}

static MlirValue second_kind(Builder *b, MlirValue x, int order) {
  const double euler_gamma = 0.57721566490153286;
  MlirValue near = s_plus(b, s_math(b, "log", x), euler_gamma - M_LN2);
  near = s_mul(b, near, near_series(b, x, order, -1, PLAIN));
  near = s_sub(b, near, near_series(b, x, order, -1, HARMONIC));
  if (order)
    near = s_sub(b, near, s_over(b, 1, x));
  near = s_times(b, near, M_2_PI);
  near = s_unless(b, s_is(b, x, EQ, 0), -INFINITY, near);
  MlirValue far = s_times(b, far_wave(b, x, order, (2 * order + 3) * M_PI_4), sqrt(M_2_PI));
  return s_select(b, s_is(b, x, LE, OSCILLATING_SWITCH), near, far);
}

static MlirValue j_0(Builder *b, MlirValue x) { return first_kind(b, x, 0); }
static MlirValue j_1(Builder *b, MlirValue x) { return first_kind(b, x, 1); }
static MlirValue y_0(Builder *b, MlirValue x) { return second_kind(b, x, 0); }
static MlirValue y_1(Builder *b, MlirValue x) { return second_kind(b, x, 1); }

static MlirValue spherical_j_0(Builder *b, MlirValue x) {
  MlirValue y = s_div(b, s_math(b, "sin", x), x);
  y = s_unless(b, s_is(b, x, EQ, 0), 1, y);
  return s_unless(b, s_is_infinite(b, x), 0, y);
}

//===- I and K -------------------------------------------------------------------------------===//

static MlirValue times_exp(Builder *b, MlirValue y, MlirValue x, double sign) {
  return s_mul(b, y, s_math(b, "exp", s_times(b, s_abs(b, x), sign)));
}

// I(x) * exp(-|x|)
static MlirValue scaled_growing(Builder *b, MlirValue x, int order) {
  MlirValue near = times_exp(b, near_series(b, x, order, 1, PLAIN), x, -1);
  MlirValue size = s_abs(b, x);
  Halves series = hankel_series(b, size, order, 1);
  MlirValue far = s_sub(b, series.even, series.odd);
  far = with_parity(b, s_div(b, far, s_math(b, "sqrt", s_times(b, size, 2 * M_PI))), x, order);
  return s_select(b, s_is(b, size, LE, GROWING_SWITCH), near, far);
}

// K(x) * exp(x) is the integral of exp(x - x * cosh(t)) * cosh(order * t) over positive t. For so
// smooth an integrand, the trapezoid rule reaches full precision.
static MlirValue scaled_decaying(Builder *b, MlirValue x, double order) {
  const double cutoff = -40; // of the exponent
  MlirValue step = s_over(b, 0.5, s_math(b, "sqrt", x));
  step = s_min(b, step, s_like(b, x, 0.2));
  MlirValue zero = s_like(b, x, 0);
  Control sum = begin_while(b, VALUES(zero, zero, s_like(b, x, 0.5)));
  begin_do(b, &sum, s_is(b, sum.carried.at[1], GT, cutoff));
  MlirValue t = s_add(b, sum.carried.at[0], step);
  MlirValue half_sine = s_math(b, "sinh", s_times(b, t, 0.5));
  MlirValue exponent = s_times(b, s_mul(b, s_mul(b, x, half_sine), half_sine), -2);
  MlirValue term = s_math(b, "exp", exponent);
  term = s_mul(b, term, s_math(b, "cosh", s_times(b, t, order)));
  Values ends = end_control(b, &sum, VALUES(t, exponent, s_add(b, sum.carried.at[2], term)));
  MlirValue y = s_mul(b, ends.at[2], step);
  y = s_unless(b, s_is(b, x, EQ, INFINITY), 0, y);
  return s_unless(b, s_is(b, x, EQ, 0), INFINITY, y);
}

static MlirValue scaled_i_0(Builder *b, MlirValue x) { return scaled_growing(b, x, 0); }
static MlirValue scaled_i_1(Builder *b, MlirValue x) { return scaled_growing(b, x, 1); }
static MlirValue scaled_k_0(Builder *b, MlirValue x) { return scaled_decaying(b, x, 0); }
static MlirValue scaled_k_1(Builder *b, MlirValue x) { return scaled_decaying(b, x, 1); }
static MlirValue i_0(Builder *b, MlirValue x) { return times_exp(b, scaled_i_0(b, x), x, 1); }
static MlirValue i_1(Builder *b, MlirValue x) { return times_exp(b, scaled_i_1(b, x), x, 1); }
static MlirValue k_0(Builder *b, MlirValue x) { return times_exp(b, scaled_k_0(b, x), x, -1); }
static MlirValue k_1(Builder *b, MlirValue x) { return times_exp(b, scaled_k_1(b, x), x, -1); }

//===- Airy ----------------------------------------------------------------------------------===//

// Away from zero it is a Bessel function of order 1/3, at 2/3 * |x| ** 1.5.
static MlirValue airy(Builder *b, MlirValue x) {
  const double third = 1. / 3;
  MlirValue cube = s_times(b, s_mul(b, s_mul(b, x, x), x), 1. / 9);
  MlirValue near =
      s_times(b, power_series(b, cube, -third, PLAIN), 1 / (cbrt(9) * tgamma(2 * third)));
  MlirValue odd = s_mul(b, power_series(b, cube, third, PLAIN), x);
  near = s_sub(b, near, s_times(b, odd, 1 / (cbrt(3) * tgamma(third))));

  MlirValue size = s_abs(b, x);
  MlirValue root = s_math(b, "sqrt", size);
  MlirValue z = s_times(b, s_mul(b, size, root), 2 * third);
  MlirValue left = s_times(b, far_wave(b, z, third, M_PI_4), sqrt(2 * third / M_PI));
  MlirValue right = times_exp(b, scaled_decaying(b, z, third), z, -1);
  right = s_times(b, right, 1 / (M_PI * sqrt(3)));
  MlirValue is_right = s_is(b, x, GT, 1);
  MlirValue far = s_mul(b, root, s_select(b, is_right, right, left));
  return s_select(b, s_or(b, is_right, s_is(b, z, GT, OSCILLATING_SWITCH)), far, near);
}

static const Pointwise rows[] = {
    {"aten.special_bessel_j0", INT_TO_FLOAT, .takes = FLOATS, .unary = j_0, .precision = DOUBLE},
    {"aten.special_bessel_j1", INT_TO_FLOAT, .takes = FLOATS, .unary = j_1, .precision = DOUBLE},
    {"aten.special_bessel_y0", INT_TO_FLOAT, .takes = FLOATS, .unary = y_0, .precision = DOUBLE},
    {"aten.special_bessel_y1", INT_TO_FLOAT, .takes = FLOATS, .unary = y_1, .precision = DOUBLE},
    {"aten.special_spherical_bessel_j0", INT_TO_FLOAT, .takes = FLOATS, .unary = spherical_j_0},
    {"aten.i0 aten.special_modified_bessel_i0", INT_TO_FLOAT, .takes = FLOATS, .unary = i_0,
     .precision = DOUBLE},
    {"aten.special_i1 aten.special_modified_bessel_i1", INT_TO_FLOAT, .takes = FLOATS, .unary = i_1,
     .precision = DOUBLE},
    {"aten.special_i0e", INT_TO_FLOAT, .takes = FLOATS, .unary = scaled_i_0, .precision = DOUBLE},
    {"aten.special_i1e", INT_TO_FLOAT, .takes = FLOATS, .unary = scaled_i_1, .precision = DOUBLE},
    {"aten.special_modified_bessel_k0", INT_TO_FLOAT, .takes = FLOATS, .unary = k_0,
     .precision = DOUBLE},
    {"aten.special_modified_bessel_k1", INT_TO_FLOAT, .takes = FLOATS, .unary = k_1,
     .precision = DOUBLE},
    {"aten.special_scaled_modified_bessel_k0", INT_TO_FLOAT, .takes = FLOATS, .unary = scaled_k_0,
     .precision = DOUBLE},
    {"aten.special_scaled_modified_bessel_k1", INT_TO_FLOAT, .takes = FLOATS, .unary = scaled_k_1,
     .precision = DOUBLE},
    {"aten.special_airy_ai", INT_TO_FLOAT, .takes = FLOATS, .unary = airy, .precision = DOUBLE},
};

const Family bessel_family = {"Bessel functions", .stages = TO_LINALG, ROWS(rows),
                              .drive = drive_pointwise};
