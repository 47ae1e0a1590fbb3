// The mean and the spread about it, for the norms and for `var` and `std`.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_REDUCTION_MOMENTS_H
#define TALLOW_CONVERSION_TORCHTOLINALG_REDUCTION_MOMENTS_H

#include "Conversion/Lowering.h"

// The mean and the variance keep the reduced dims. The variance is real, and has no correction.
typedef struct {
  Tensor mean, variance;
} Moments;

// How accurate the moments must be. Each takes more work than the one before.
typedef enum {
  FOR_NORM,     // the mean's error is small next to the deviation
  FOR_VARIANCE, // the variance is also corrected for the rounding of the mean
  FOR_MEAN,     // the mean's error is also small next to the mean
} Purpose;

// `x` has its compute dtype. Equal elements have exactly their value as the mean, and no variance.
Moments t_moments(Builder *b, Tensor x, Dims dims, Purpose purpose);

Tensor t_squared_magnitude(Builder *b, Tensor x);

#endif
