// The mean and the spread about it, for the norms and for `var` and `std`.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_MOMENTS_H
#define TALLOW_CONVERSION_TORCHTOLINALG_MOMENTS_H

#include "Conversion/Lowering.h"

// The mean and the variance keep the reduced dims. The variance is real, and has no correction.
typedef struct {
  Tensor mean, centred, variance;
} Moments;

// An estimate from a sample saves a pass, but leaves the mean accurate only next to the deviation.
typedef enum { FROM_SAMPLE, FROM_ALL } Estimate;

// `x` has its compute dtype. Equal elements have exactly their value as the mean, and no variance.
Moments t_moments(Builder *b, Tensor x, Dims dims, Estimate source);

Tensor t_squared_magnitude(Builder *b, Tensor x);

#endif
