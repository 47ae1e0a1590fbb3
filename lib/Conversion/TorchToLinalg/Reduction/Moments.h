// The mean and the spread about it, for the norms and for `var` and `std`.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_REDUCTION_MOMENTS_H
#define TALLOW_CONVERSION_TORCHTOLINALG_REDUCTION_MOMENTS_H

#include "Conversion/Lowering.h"

// The mean and the variance keep the reduced dims. The variance is real, and has no correction.
typedef struct {
  Tensor mean, centred, variance;
} Moments;

// Each takes more work than the one before.
typedef enum {
  FOR_NORM, // the mean is accurate next to the deviation, and the variance is about its rounding
  FOR_VARIANCE, // the variance is about the true mean
  FOR_MEAN,     // the mean is also accurate next to itself
} Purpose;

// `x` has its compute dtype. Equal elements have exactly their value as the mean, and no variance.
Moments t_moments(Builder *b, Tensor x, Dims dims, Purpose purpose);

Tensor t_squared_magnitude(Builder *b, Tensor x);

#endif
